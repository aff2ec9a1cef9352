"""The handlers in this process, with their own ServiceAccounts, for tests that choose each step."""

from raywarden.platform import kube as api
from raywarden.platform import names
from raywarden.platform.bus import Bus, new_event, revisit_event
from raywarden.platform.context import Context
from raywarden.platform.settings import parse_settings

SETTINGS = {"RAYWARDEN_DIRECT_HOSTS": "127.0.0.1", "RAYWARDEN_WRITER_WATCH": "1"}


class WatchedKube(api.Kube):
    """The real client. `around` sees each request, and may fail it before or after it is made."""

    def __init__(self, real):
        super().__init__(real.api)
        self.requests = []
        self.around = lambda method, path, send: send()

    def request(self, method, path, body=None, **options):
        self.requests.append((method, path))
        return self.around(
            method, path, lambda: api.Kube.request(self, method, path, body, **options)
        )


def context_for(box, account, *, watched=True, **settings):
    kubeconfig = box.plane.kubeconfig_for(names.SYSTEM_NAMESPACE, f"raywarden-{account}")
    variables = SETTINGS | {f"RAYWARDEN_{name.upper()}": str(v) for name, v in settings.items()}
    kube = api.connect(str(kubeconfig))
    return Context(parse_settings(variables), WatchedKube(kube) if watched else kube, Bus({}))


def revisit(tenant, name="ray", kind="RayCluster"):
    return revisit_event(names.Function.FINALIZER_CLEANUP, kind, tenant.namespace, name)


def watch_event(verb, obj):
    return new_event(f"dev.knative.apiserver.resource.{verb}", "/test", obj, kind=obj["kind"])
