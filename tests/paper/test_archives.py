"""The readers of the original archives, against the prepared files that others made from them."""

from comparisons.archives import read_reuters, read_webkb, single_topic
from comparisons.data import corpus


def test_the_reuters_archive_gives_the_prepared_stories(data_dir):
    stories = read_reuters(data_dir / "reuters21578.tar.gz")
    found, prepared = single_topic(stories), corpus("reuters")
    assert len(stories) == 21_578 and found["date"].is_monotonic_increasing
    assert found.set_index("id")["label"].to_dict() == prepared.set_index("id")["label"].to_dict()


def test_the_webkb_archive_gives_the_prepared_pages_without_their_headers(data_dir):
    pages, by = read_webkb(data_dir / "webkb.tar.gz"), ["scope", "label"]
    assert pages.groupby(by).size().to_dict() == corpus("webkb").groupby(by).size().to_dict()
    assert not pages["html"].str.match(r"(?i)(MIME-Version|Date|Server):").any()
