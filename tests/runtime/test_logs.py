import json
import logging

import pytest

from certdash.errors import CertdashError, describe
from certdash.runtime.logs import JsonFormatter, TextFormatter

VALUE = "hunter" + "2"


@pytest.fixture
def record():
    try:
        try:
            int(VALUE)
        except ValueError as error:
            assert VALUE not in describe(error)
            raise CertdashError("The Secret cannot be read.") from error
    except CertdashError as error:
        exc_info = (type(error), error, error.__traceback__)
    return logging.LogRecord("certdash", logging.ERROR, "", 0, "A\njob failed.", (), exc_info)


@pytest.mark.parametrize("formatter", [TextFormatter(), JsonFormatter()], ids=["text", "json"])
def test_a_traceback_has_frames_and_types_but_no_value(record, formatter):
    line = formatter.format(record)
    assert "int(VALUE)" in line and "ValueError" in line and "The Secret cannot be read." in line
    assert VALUE not in line


def test_a_json_record_is_one_line(record):
    [line] = JsonFormatter().format(record).splitlines()
    assert json.loads(line)["level"] == "error"
