"""Certificates and JWT credentials, as the owner of an outside NATS would issue them."""

import base64
import hashlib
import json
import secrets

import nkeys

from tests.harness.tools import output_of


def certificates(directory):
    """Writes ca.crt, and NAME.crt and NAME.key for `server`, `client` and an unrelated `stranger`."""

    def issue(name, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
        output_of(
            ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.crt", *more], cwd=directory
        )

    for name in ("ca", "stranger"):
        issue(name, "-addext", "keyUsage=keyCertSign")
    for name in ("server", "client"):
        leaf = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]
        issue(name, "-CA", "ca.crt", "-CAkey", "ca.key", *leaf)


def operator(directory):
    """Writes user.creds and stranger.creds, and gives the configuration of a server that accepts only the first."""
    boss, account, system, unknown = _key(nkeys.PREFIX_BYTE_OPERATOR), *(_key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in "123")
    unlimited = {"subs": -1, "data": -1, "payload": -1}
    for name, issuer in (("user", account), ("stranger", unknown)):
        user = _key(nkeys.PREFIX_BYTE_USER)
        (directory / f"{name}.creds").write_text(
            f"-----BEGIN NATS USER JWT-----\n{_jwt(issuer, user, type='user', **unlimited)}\n"
            "------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
        )
    limits = {**unlimited, "conn": -1, "imports": -1, "exports": -1, "wildcards": True}
    storage = {"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}
    preload = {
        account.public_key.decode(): _jwt(boss, account, type="account", limits=limits | storage),
        system.public_key.decode(): _jwt(boss, system, type="account", limits=limits),
    }
    return (
        f"operator: {_jwt(boss, boss, type='operator')}\nsystem_account: {system.public_key.decode()}\n"
        f"resolver: MEMORY\nresolver_preload: {json.dumps(preload, indent=1)}\n"
    )


def _key(prefix):
    return nkeys.from_seed(nkeys.encode_seed(secrets.token_bytes(32), prefix))


def _jwt(issuer, subject, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "nats": {**claims, "version": 2}}
    body |= {"iat": 1, "jti": hashlib.sha256(encoded(body)).hexdigest()}
    signed = encoded({"typ": "JWT", "alg": "ed25519-nkey"}) + b"." + encoded(body)
    return (signed + b"." + encoded(issuer.sign(signed))).decode()
