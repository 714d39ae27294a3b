from skipstream.report.leaderboard import render_leaderboard_page


def test_charts_distinguish_long_paths_and_state_omitted_trials():
    trials = [
        ({"train.init_from": f"/{'long/' * 20}<{index}>", "seed": "0"}, 1 - index / 20)
        for index in range(40)
    ]
    page = render_leaderboard_page("<i>", [["trial"], *[["id"]] * 40], trials, [])
    assert "Mean score by train.init_from, best 30 of 40" in page
    assert "Mean score by seed" not in page
    assert "long/&lt;29&gt; / 0</td>" in page
    assert "<i>" not in page
    assert "width:-" not in page
