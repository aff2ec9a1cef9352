import pytest

from raywarden.sandbox.files import ROOT
from tests.support.generate_rules import FILES


@pytest.mark.parametrize("path", FILES)
def test_make_rules_has_been_run(path):
    assert (ROOT / path).read_text() == FILES[path]()
