"""A client for `--dry-run`, which has none of the exceptions that RAYWARDEN_DRY_RUN has."""

from typing import Any

import urllib3

from raywarden.platform.kube.api import Kube, KubeError


class ReadOnly(Kube):
    def __init__(self, kube: Kube, *, is_patient: bool = False) -> None:
        super().__init__(kube.api, dry_run=True, is_patient=is_patient)

    def as_dry_run(self) -> Kube:
        return self

    def send(
        self, method: str, path: str, body: object = None, **how: Any
    ) -> urllib3.BaseHTTPResponse:
        if method != "GET":
            raise KubeError(403, f"a dry run sends no {method}")
        return super().send(method, path, body, **how)
