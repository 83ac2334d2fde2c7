"""The commands tell the reader which columns they want, and show its advice as flags."""

import pytest

from tests.support.cli import read_csv, refusal, run

TEXTS = ["Well, the printer hums", "No, the invoice is wrong", "Yes, the printer hums", "So, the invoice is late"]


@pytest.fixture(scope="module")
def predict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    rows = [f'"{text}",,{label},seen' for text, label in zip(TEXTS, "tbtb", strict=True)]
    (folder / "train.csv").write_text("\n".join(["Note,Note,queue,", *rows * 3]))
    run("fit", folder / "train.csv", "--text", "note", "--label", "queue", "--preset", "flat", "-o", folder / "model")

    def arguments(content):
        (folder / "new.csv").write_text(content)
        return "predict", folder / "model", folder / "new.csv", "-o", folder / "out.csv"

    return arguments


@pytest.mark.parametrize(("texts", "labels"), [(TEXTS, "tbtb"), ([], "")])
def test_the_models_own_column_shows_the_header(predict, texts, labels):
    run(*(arguments := predict("\n".join(["note", *texts]))))
    assert read_csv(arguments[-1])["prediction"].tolist() == list(labels)


def test_a_refusal_names_the_flag(predict):
    assert "pass --no-quotes if" in refusal(*predict('id,note\n1,"Never\n2,it hums\n3,a cable of 6"\n'))
    arguments = predict("day,note\n24/03/15,a\n24/04/16,b\n")
    assert "--date-order dmy or --date-order ymd" in refusal(*arguments, "--time", "day", "--every", "7d")
