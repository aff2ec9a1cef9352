"""When the uninstaller believes that raywarden has been removed."""

import time
from types import SimpleNamespace

import pytest

from raywarden.cli.install import uninstaller
from raywarden.platform.context import Context
from raywarden.platform.eventing.bus import Bus
from raywarden.platform.kube import api
from raywarden.platform.settings import Settings


@pytest.mark.parametrize("comes_back", [True, False])
def test_it_acts_only_on_an_account_that_stays_away(tenant, monkeypatch, comes_back):
    pauses, detached = [], []

    def pause(seconds):
        if pauses:
            raise KeyboardInterrupt
        pauses.append(seconds)
        if comes_back:
            tenant.create(api.SERVICE_ACCOUNTS, "raywarden-finalizer-cleanup")

    monkeypatch.setattr(uninstaller, "time", SimpleNamespace(sleep=pause, monotonic=time.monotonic))
    context = Context(Settings(namespace=tenant.namespace), tenant.kube, Bus({}))
    with pytest.raises(KeyboardInterrupt):
        uninstaller.stand_by(context, lambda: detached.append(len(pauses)))
    assert detached == ([] if comes_back else [1])
