"""Fixtures for real servers, and the rules that hold for every test."""

import inspect
import os
import signal

import pytest

from tests.harness import Cluster, NatsServer, Pool, leaks
from tests.harness.command import USERS_OWN, isolation

NO_DOCKER = "no Docker engine"


def pytest_configure(config):
    config.addinivalue_line("markers", "nats: uses the nats fixture (make test-nats)")
    for name in [name for name in os.environ if name.startswith(USERS_OWN)]:
        del os.environ[name]
    os.environ.update(isolation())
    # Tests start hundreds of interpreters, and compiling every module anew would be most of their time.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A shell starts a background job with Ctrl-C ignored, and the programs that the tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    if {"session_cluster", "session_pool"} & set(item.fixturenames):
        item.add_marker(pytest.mark.real)
    if "nats" in item.fixturenames:
        item.add_marker(pytest.mark.nats)


def _group_of(item):
    """A group runs on one worker. Chromium drops its requests when a container's network comes or goes."""
    together = item.nodeid.startswith(("tests/containers/", "tests/query/dashboard/"))
    return "browser-and-containers" if together else item.nodeid.partition("::")[0]


def _forbid_skipping_in_ci(report):
    if report.skipped and os.environ.get("CI", "").lower() in ("true", "1") and NO_DOCKER not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"In CI, only a missing Docker engine excuses a skip: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skipping_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skipping_in_ci((yield))


@pytest.fixture(autouse=True)
def _leaves_nothing_running(request):
    before = leaks.children()
    if inspect.iscoroutinefunction(request.function):
        request.getfixturevalue("_leaves_no_task")
    yield
    if leaked := leaks.end_new_children(before):
        pytest.fail(f"the test left processes running: {leaked}", pytrace=False)


@pytest.fixture
async def _leaves_no_task():
    yield
    if leaked := await leaks.end_other_tasks():
        pytest.fail(f"the test left tasks running: {leaked}", pytrace=False)


@pytest.fixture
def nats(tmp_path_factory):
    """A real nats-server of this test's own, open to all. LAB_NATS chooses its Debian suite."""
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture(scope="session")
def session_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(session_cluster):
    """The session's real control plane, emptied."""
    session_cluster.reset()
    return session_cluster


@pytest.fixture(scope="session")
def session_pool():
    with Pool() as pool:
        yield pool


@pytest.fixture
def pool(session_pool):
    """The session's real HTCondor pool, idle. LAB_HTCONDOR chooses its Debian suite."""
    session_pool.reset()
    return session_pool
