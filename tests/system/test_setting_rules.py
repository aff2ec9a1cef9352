"""The chart and deploy.sh refuse the values that would stop the functions, and no others."""

import pytest

from raywarden.platform.settings import BadSettings, parse_settings
from tests.support.deploy import deploy
from tests.support.helm import CHART, helm

VALUES = {
    "DIRECT_HOSTS": [
        "cache.example:6379, *.Cache.example.,redis.db.svc:*,",
        "10.20.0.0/16:6379,10.20.*,[fd00::1]:6379,fd00::/8,*",
        "redis://cache.example:6379",
        "a,b c",
        "cache:70000",
        "10.0.0.0/33",
        "user@cache",
    ],
    "CLUSTER_DOMAIN": ["Cluster.local.", ".cluster.local", "a b"],
    "DRY_RUN": ["Yes", "maybe"],
    "REDIS_TIMEOUT": ["0.1", "86400", "0.09", "0", "86401", "3s"],
    "WRITER_WATCH": ["1", "0.5"],
    "RESTORE_GRACE": ["0", "0.0", "1800", "-1"],
    "DEFAULT_CLEANUP": ["Retain", "keep"],
    "DEFAULT_RETAIN_FOR": ["OFF", "7D", "1H30M", "90m", "1M", "1m15d", "7"],
    "DEFAULT_TIMEOUT": ["300", "0", "5m"],
    "JOB_MEMORY": ["128Mi", "128mi", "128MB"],
    "GKE_CLUSTER": ["p/l/n", "n"],
    "PUSH_AUDIENCE": ["alone"],
}
CASES = [(name, value) for name, values in VALUES.items() for value in values]


def is_good(name, value):
    try:
        return bool(parse_settings({f"RAYWARDEN_{name}": value}))
    except BadSettings:
        return False


@pytest.mark.parametrize(("name", "value"), CASES)
def test_the_script_agrees_with_the_functions(name, value):
    done = deploy("render", "--image=a", f"--set=RAYWARDEN_{name}={value}")
    assert (done.returncode, name in done.stderr) == (
        (0, False) if is_good(name, value) else (2, True)
    )


@pytest.mark.parametrize(("name", "value"), [each for each in CASES if each[0] != "PUSH_AUDIENCE"])
def test_the_chart_agrees_with_the_functions(name, value, tmp_path):
    key = name[0].lower() + name.title().replace("_", "")[1:]
    arguments = ("template", CHART, "--kube-version=1.34", "--skip-schema-validation")
    good = is_good(name, value)
    done = helm(*arguments, values={"settings": {key: value}}, home=tmp_path, is_ok=good)
    assert good or f"settings.{key} must be" in done.stderr
