"""Keeping secrets that users put in flags out of what lbforge prints."""

import re

MASK = "(hidden)"
_SECRET_NAME = re.compile(r"password|passphrase|secret|credential|token$|key$")
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")


def masked_value(flag: str, value: str) -> str:
    if _SECRET_NAME.search(flag) and flag != "initial-cluster-token" and not value.startswith("/"):
        return MASK
    return _URL_LOGIN.sub(MASK, value)


def masked_argument(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    return flag + equals + masked_value(flag.removeprefix("--"), value) if equals else argument
