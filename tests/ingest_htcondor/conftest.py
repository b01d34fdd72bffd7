"""A real collector by itself, to be filled with ads, stopped and restarted."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

import classad2
import pytest

from tests.harness import Process, free_port, is_listening, tool, wait_until
from tests.harness.tools import output_of

NEGOTIATOR = {"MyType": "Negotiator", "Name": "negotiator"}


def as_classad(ad):
    def value(given):
        if isinstance(given, str) and given.startswith("/Expr("):
            return classad2.ExprTree(given[6:-2])
        return [value(member) for member in given] if isinstance(given, list) else given

    return classad2.ClassAd({name: value(given) for name, given in ad.items()})


class LoneCollector:
    def __init__(self, directory):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.directory = directory
        self.process = None
        self.env = {}

    def start(self, **configuration):
        account = pwd.getpwnam("daemon") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
        os.chown(self.directory, account.pw_uid, account.pw_gid)
        configuration = {
            "CONDOR_IDS": f"{account.pw_uid}.{account.pw_gid}",
            "LOCAL_DIR": self.directory,
            "LOG": self.directory,
            "NETWORK_INTERFACE": "127.0.0.1",
            "NETWORK_HOSTNAME": "cm.example.org",
            "BIND_ALL_INTERFACES": "false",
            "ENABLE_IPV6": "false",
            "USE_SHARED_PORT": "false",
            "CONDOR_DEVELOPERS_COLLECTOR": "NONE",
            "COLLECTOR_HOST": self.address,
            "COLLECTOR_NAME": "Lone",
            "COLLECTOR_QUERY_WORKERS": 0,
            "SEC_DEFAULT_AUTHENTICATION": "OPTIONAL",
            "SEC_DEFAULT_ENCRYPTION": "OPTIONAL",
            "SEC_DEFAULT_INTEGRITY": "OPTIONAL",
            "ALLOW_READ": "*",
            "ALLOW_DAEMON": "*",
            "ALLOW_NEGOTIATOR": "*",
            "SEC_NEGOTIATOR_AUTHENTICATION": "OPTIONAL",
            **configuration,
        }
        self.env = {"CONDOR_CONFIG": "ONLY_ENV"} | {f"_CONDOR_{name}": str(v) for name, v in configuration.items()}
        self.process = Process([self.program("condor_collector"), "-f", "-t", "-p", self.port], env=self.env)
        self.process.wait_until(lambda: is_listening(self.port), "the collector to listen")

    def program(self, name):
        return shutil.which(name, path=os.pathsep.join(str(Path(tool(name)).parents[1] / d) for d in ("bin", "sbin")))

    def run(self, name, *arguments, input=None):
        return output_of([self.program(name), *arguments], env=self.env, input=input, encoding="latin-1")

    def advertise(self, ads, command="UPDATE_STARTD_AD"):
        """The collector stamps LastHeardFrom itself."""
        usual = {"MyAddress": f"<{self.address}>"}
        ads = [usual | {name: value for name, value in ad.items() if name != "LastHeardFrom"} for ad in ads]
        text = "".join(as_classad(ad).printOld() + "\n" for ad in ads)
        self.run("condor_advertise", "-multiple", command, "-", input=text)
        every = "Absent =?= true || Absent =!= true"
        names = {ad["Name"] for ad in ads}
        wait_until(
            lambda: names <= set(self.run("condor_status", "-any", "-const", every, "-af", "Name").split()), "the ads"
        )


@pytest.fixture
def collector():
    with tempfile.TemporaryDirectory(prefix="gputally-collector-") as directory:
        lone = LoneCollector(Path(directory))
        lone.start()
        try:
            # It listens for about a second before it says what it is called and when it started.
            wait_until(lambda: lone.run("condor_status", "-collector", "-af", "Name").strip(), "the collector's own ad")
            lone.advertise([NEGOTIATOR], "UPDATE_NEGOTIATOR_AD")
            yield lone
        finally:
            lone.process.kill()
