import pytest

from kernel_redteam.corpus import load_corpus


@pytest.fixture(scope="session")
def corpus():
    return load_corpus()
