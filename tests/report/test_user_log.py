import numpy as np
import pandas as pd
import pytest

from seqrec_lib.report.user_log import read_user_log


@pytest.mark.parametrize(("time", "protocol"), [("step", "time"), ("day", "paper"), ("", "paper")])
def test_read_user_log_selects_protocol_with_enough_test_histories(time, protocol, tmp_path):
    """One date allows no time split. Without dates, one would test only the file's last two users."""
    events = pd.DataFrame({"user": np.repeat(range(20), 150), "step": np.tile(range(150), 20), "day": 1})
    events.assign(item=np.random.default_rng(0).integers(50, size=3000)).to_csv(tmp_path / "log", index=False)
    assert read_user_log({"data": str(tmp_path / "log"), "time": time}).protocol == protocol
