"""A drift that is being timed, kept on a ControllerRevision that the service owns.

A pod's memory would go with each scale to zero. The sweep watches these, and calls when one is due.
"""

from raywarden.platform.kube.notes import Note
from raywarden.serve.decide import Suspect

DRIFT_LABEL = "raywarden.dev/serve-drift"
TIMER = Note(Suspect, "drift", DRIFT_LABEL, DRIFT_LABEL)
