"""Keeping passwords and tokens out of logs, records and messages."""

import re


def without_credentials(text: str) -> str:
    return re.sub(r"(?i)(?<=://)[^/\s]\S*@|(?<=[?&])(password|token)=[^&\s]*", "", text)
