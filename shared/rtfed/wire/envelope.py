"""A signed packet as the content of a Flower message. Flower splits an array into chunks for transport."""

from flwr.app import Array, ArrayRecord, Message, RecordDict

from rtfed.errors import Refusal


def wrap(wire: bytes) -> RecordDict:
    array = Array(dtype="uint8", shape=(len(wire),), stype="rtfed", data=wire)
    return RecordDict({"rtfed": ArrayRecord({"packet": array})})


def unwrap(message: Message) -> bytes:
    try:
        return message.content.array_records["rtfed"]["packet"].data
    except (KeyError, ValueError):
        raise Refusal("The message is not an rtfed message.") from None
