from certdash.errors import CertdashError


class DeliveryError(CertdashError):
    """The other side did not take the message."""


class ServerUnavailable(DeliveryError):
    """No mail can go out at present, whoever it is for."""


class MessageRejected(DeliveryError):
    """The mail server works, but will not take this message or its recipient."""


class ConnectionLost(DeliveryError):
    """The connection broke in mid-send, so the message may have been taken."""
