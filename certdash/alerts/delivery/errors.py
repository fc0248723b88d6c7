from certdash.errors import CertdashError


class DeliveryError(CertdashError):
    """The mail server or channel did not accept the message."""


class ServerUnavailable(DeliveryError):
    """No mail can go out at present, whoever it is for."""


class MessageRejected(DeliveryError):
    """The mail server works, but rejects this message or its recipient."""


class ConnectionLost(DeliveryError):
    """The connection broke during the send, so the message may have been accepted."""
