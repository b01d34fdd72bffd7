"""The connections to an API server, with TLS and proxies handled as kubectl handles them."""

import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from kubernetes.client.rest import RESTClientObject

from gputally.errors import InputError


def pool_for(configuration: Any, server: str) -> urllib3.PoolManager:
    try:
        context = configuration.proxy_ssl_context = _tls_context(configuration)
    except OSError:
        raise InputError(f"cannot use the certificates for {server}: one of them, or the key, is not valid") from None
    configuration.connection_pool_maxsize = 32
    try:
        proxy = urlsplit(configuration.proxy or "")
        if proxy.username and proxy.scheme.startswith("http"):
            login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
            configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=login.encode().decode("latin-1"))
        pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
    except (ImportError, ValueError, urllib3.exceptions.HTTPError):
        raise InputError(f"cannot use the proxy for {server}; a SOCKS proxy needs PySocks") from None
    pool.connection_pool_kw.update(ssl_context=context, ca_certs=None, cert_file=None, key_file=None)
    return pool


def _tls_context(configuration: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Go trusts an intermediate as an authority, and does not ask for key identifiers, which old clusters lack.
    context.verify_flags = (context.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file, password="")
    return context
