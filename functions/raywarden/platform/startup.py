"""What every function does before it serves."""

import gc
import os
import sys

from raywarden.platform import logs
from raywarden.platform.settings import BadSettings, Settings, parse_settings, unknown_variables


def load_settings() -> Settings:
    """Stops the process on a bad setting: a revision that never becomes ready gets no traffic."""
    try:
        settings = parse_settings(os.environ)
    except BadSettings as error:
        sys.exit(f"raywarden: bad settings: {error}")
    logs.configure(settings.log_level)
    for variable in unknown_variables(os.environ):
        logs.warning(f"{variable} is not a setting, and is ignored")
    calm_the_collector()
    return settings


def calm_the_collector() -> None:
    """What has been imported stays. Without this, decoding a large input walks it many times."""
    gc.freeze()
    gc.set_threshold(10_000)
