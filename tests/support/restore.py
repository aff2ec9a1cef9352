"""An object as a backup tool creates it again."""


def restored(body, *, keeps_status=False):
    metadata = {key: body["metadata"][key] for key in ("name", "namespace", "labels")}
    kept = {key: value for key, value in body.items() if keeps_status or key != "status"}
    return kept | {"metadata": metadata}
