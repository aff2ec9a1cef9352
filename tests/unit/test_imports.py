"""What is deferred at a cold start still works when a kubeconfig needs it."""

import subprocess
import sys

USE = """
import sys
from raywarden.platform.kube.api import config
deferred = {"google.auth", "oauthlib", "requests_oauthlib", "yaml"}
assert not deferred & sys.modules.keys()
module = config.kube_config
assert module.yaml.safe_load("a: 1") == {"a": 1}
assert module.OAuth2Session(client_id="a").client_id == "a"
assert issubclass(module.oauthlib.oauth2.rfc6749.errors.InvalidClientIdError, Exception)
assert module.google.auth.transport.requests.Request().session
assert type(module.ApiClient()).__name__ == "ApiClient"
assert deferred <= sys.modules.keys()
"""


def test_each_deferred_module_loads_on_its_first_use():
    done = subprocess.run([sys.executable, "-c", USE], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
