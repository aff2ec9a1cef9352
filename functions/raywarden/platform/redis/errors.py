"""How a visit to Redis can fail. Apart from the client, so that naming them imports nothing."""


class RedisFailure(Exception):
    """Its text is ours. A server's own words are left out: they can quote the password."""


class Unreachable(RedisFailure):
    """No usable answer. Trying later, or from elsewhere, may work."""


class Untrusted(Unreachable):
    """One side does not accept the other's TLS certificate."""


class Refused(RedisFailure):
    """The server turned down the credentials, or what they are allowed to do."""


class Denied(Refused):
    """The credentials are good, but the user may not run a command."""


class BadCertificates(RedisFailure):
    """The TLS files that the settings name cannot be loaded."""


class TooLarge(RedisFailure):
    """A reply or a list of keys is over its limit. The connection can still be used."""


class InUse(RedisFailure):
    """A live Ray head is writing to the keys."""


class TakenOver(RedisFailure):
    """Ray's NODE table does not show that the state is ours to purge."""


class Busy(Exception):
    """This process is at its limit for such work. It says nothing about the server."""


class NotAllowed(Exception):
    """The direct route is closed for this address."""
