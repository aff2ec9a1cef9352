"""The baseline: the least that a CloudEvent function can be."""

import functions_framework


@functions_framework.cloud_event
def empty(event):
    return None
