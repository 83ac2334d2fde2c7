import re
import shlex
import shutil

from pp_scope.features.tokens import tokenise
from tests.support.cli import read_csv, refusal, run


def test_the_errors_shown_are_those_of_the_files_left(demo_run):
    folder, result = demo_run
    truth, written = read_csv(folder / "new.csv"), read_csv(folder / "predictions.csv")
    assert list(truth) == list(read_csv(folder / "train.csv")) == ["id", "date", "scope", "text", "label"]
    flat, adapted = ((written[name] != truth["label"]).mean() for name in ("flat_prediction", "prediction"))
    assert re.search(rf"all +{len(truth)} +{flat:.1%} +{adapted:.1%}", result.stdout)
    assert 0 < adapted < flat
    assert result.stdout.startswith("Synthetic data")


def test_the_words_shown_are_new_to_training(demo_run):
    folder, result = demo_run
    lists = re.findall(r"(?:billing|technical) +(\w+(?:, \w+)+)$", result.stdout, re.MULTILINE)
    shown = {word for words in lists for word in words.split(", ")}
    old, new = (set(tokenise(" ".join(read_csv(folder / name)["text"]))) for name in ("train.csv", "new.csv"))
    assert shown and shown <= new - old


def test_the_commands_shown_do_the_same(demo_run, tmp_path):
    folder, result = demo_run
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("model*", "predictions*"))
    for line in re.findall(r"pp-scope ((?:fit|predict) .*)", result.stdout):
        run(*(word.replace(str(folder), str(copy)) for word in shlex.split(line)))
    assert (copy / "predictions.csv").read_bytes() == (folder / "predictions.csv").read_bytes()


def test_the_demo_replaces_its_own_files_and_nobody_elses(demo, tmp_path):
    run("demo", "-o", shutil.copytree(demo, tmp_path / "again"))
    for name in ("train.csv", "model.ppscope"):
        (mine := tmp_path / name).write_text("mine")
        assert f"{name} is not the demo's" in refusal("demo", "-o", tmp_path)
        assert mine.read_text() == "mine"
        mine.unlink()


def test_the_demo_on_measurements_adapts_and_its_commands_do_the_same(tmp_path):
    result = run("demo", "--measurements", "-o", tmp_path)
    truth, made = read_csv(tmp_path / "new.csv"), (tmp_path / "predictions.csv").read_bytes()
    written = read_csv(tmp_path / "predictions.csv")
    flat, adapted = ((written[name] != truth["label"]).mean() for name in ("flat_prediction", "prediction"))
    assert re.search(rf"all +{len(truth)} +{flat:.1%} +{adapted:.1%}", result.stdout) and adapted < flat / 2
    for line in re.findall(r"pp-scope ((?:fit|predict) .*)", result.stdout):
        run(*shlex.split(line))
    assert (tmp_path / "predictions.csv").read_bytes() == made
