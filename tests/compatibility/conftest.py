from tests.compatibility.releases import release  # noqa: F401
