"""What a connection to Redis signs in with."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Credentials:
    """Certificates and the key are PEM text."""

    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    ca: str = field(default="", repr=False)
    certificate: str = field(default="", repr=False)
    key: str = field(default="", repr=False)
    server_name: str = ""
    ca_directory: str = ""
