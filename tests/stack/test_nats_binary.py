"""Where nats-server comes from."""

import os
import subprocess

import pytest

from gputally.errors import GputallyError
from gputally_stack.nats_binary import find_or_unpack
from tests.harness import tool


@pytest.fixture
def bin_folder(tmp_path, monkeypatch):
    """The whole of PATH, with an empty cache."""
    tool("nats-server")
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "bin"


def offer_apt(bin_folder, monkeypatch, configuration):
    """Every program of the system but nats-server, and an apt whose lists are empty."""
    for name in set(os.listdir("/usr/bin")) - {"nats-server"}:
        (bin_folder / name).symlink_to(f"/usr/bin/{name}")
    home = bin_folder.parent
    (home / "lists/partial").mkdir(parents=True)
    (home / "apt.conf").write_text(f'Dir::State::Lists "{home}/lists"; Dir::Cache "{home}"; {configuration}')
    monkeypatch.setenv("APT_CONFIG", str(home / "apt.conf"))


def test_the_one_on_path_comes_first(bin_folder, capsys):
    (bin_folder / "nats-server").symlink_to(tool("nats-server"))
    assert find_or_unpack() == str(bin_folder / "nats-server")
    assert capsys.readouterr().err == ""


def test_without_apt_it_says_what_to_install(bin_folder):
    with pytest.raises(GputallyError, match=r"not on PATH\. Install nats-server 2\.9 or later .* or give --nats-url"):
        find_or_unpack()


@pytest.mark.real
def test_when_apt_has_no_such_package_it_says_so_and_what_to_install(bin_folder, monkeypatch):
    offer_apt(bin_folder, monkeypatch, 'Dir::Etc::SourceList "/dev/null"; Dir::Etc::SourceParts "/dev/null";')
    with pytest.raises(GputallyError, match=r"apt could not supply it \(.*nats-server\)\. Install nats-server"):
        find_or_unpack()


@pytest.mark.real
def test_it_is_unpacked_once_even_where_apts_lists_are_empty(bin_folder, monkeypatch, capsys):
    # Run by root, apt would drop to an account that cannot enter pytest's folders.
    offer_apt(bin_folder, monkeypatch, 'APT::Sandbox::User "root";')
    binary = find_or_unpack()
    assert f"unpacking the system's apt package to {binary}" in capsys.readouterr().err
    assert subprocess.check_output([binary, "--version"], text=True).startswith("nats-server: v2.")
    assert (find_or_unpack(), capsys.readouterr().err) == (binary, "")
    assert os.listdir(os.path.dirname(binary)) == ["nats-server"]
