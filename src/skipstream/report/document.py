"""The self-contained HTML document around the sections of a report or a leaderboard."""

from importlib import resources

from skipstream.report.charts import escape_text
from skipstream.report.sections import CLUSTER_COLORS

# Every report starts with this text, which distinguishes it from a user's file. It must not
# change, or existing reports could not be replaced.
SIGNATURE = '<!doctype html>\n<html lang="en"><head><meta name="generator" content="skipstream">\n'
_META_TAGS = """\
<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def render_document(title: str, summary: str, sections_html: str) -> str:
    """Return a complete page. `title` and `summary` are escaped."""
    cluster_rules = "".join(
        f".cluster{index} {{ fill: #{color}; }}\n" for index, color in enumerate(CLUSTER_COLORS)
    )
    stylesheet = resources.read_text("skipstream.report", "style.css") + cluster_rules
    return (
        f"{SIGNATURE}{_META_TAGS}<style>\n{stylesheet}</style>"
        f"<title>{escape_text(title)}</title></head>\n"
        f"<body><h1>{escape_text(title)}</h1><p>{escape_text(summary)}</p>\n"
        f"<main>{sections_html}</main></body></html>\n"
    )
