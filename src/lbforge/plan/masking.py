"""Keeping secrets that users put in flags out of what lbforge prints."""

import re

MASK = "(hidden)"
_SECRET_NAME = re.compile(r"password|passphrase|secret|credential|token$|key$")
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+(?=@)")


def is_secret_flag(flag: str, value: str) -> bool:
    harmless = flag == "initial-cluster-token" or value in ("true", "false") or value[:1] == "/"
    return bool(_SECRET_NAME.search(flag)) and not harmless


def masked_value(flag: str, value: str) -> str:
    return MASK if is_secret_flag(flag, value) else _URL_LOGIN.sub(MASK, value)


def masked_argument(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    return flag + equals + masked_value(flag.removeprefix("--"), value) if equals else argument
