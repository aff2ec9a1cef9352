"""How a visit to Redis can fail. Apart from the client, so that naming them imports nothing."""


class RedisFailure(Exception):
    """Its text is ours. A server's own words are left out: they can quote the password."""


class Unreachable(RedisFailure):
    """No usable answer. Trying later, or from elsewhere, may work."""


class Refused(RedisFailure):
    """The server turned down the credentials, or what they are allowed to do."""


class BadCertificates(RedisFailure):
    """The TLS files that the settings name cannot be loaded."""


class InUse(RedisFailure):
    """A live Ray head is writing to the keys."""


class Busy(Exception):
    """This process is at its limit for such work. It says nothing about the server."""
