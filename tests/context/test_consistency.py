"""No finding from a sample rests on a column that is called irrelevant."""

import pandas as pd

from pp_scope.context import identify


def counted(*cells):
    return pd.DataFrame(cells, columns=["x", "site", "label", "n"])


def assert_consistent(analysis):
    witnesses = [w for f in analysis.features.values() for w in (f.witness, f.largest_witness) if w]
    witnesses += [each.witness for each in analysis.sensitive]
    assert witnesses and not {name for w in witnesses for name in w.context} & set(analysis.with_role("irrelevant"))


def test_a_column_that_another_needs_is_contextual_even_if_it_passes_no_test():
    # x tells the label at two sites, in opposite ways. The 38 other sites dilute the test of the site alone.
    cells = [(x, site, x ^ site, 9) for site in (0, 1) for x in (0, 1)]
    cells += [(site % 2, site, label, 10) for site in range(2, 40) for label in (0, 1)]
    analysis = identify(counted(*cells), "label", weight="n", categorical="site")
    assert analysis.with_role("contextual") == ["x", "site"]
    assert any("site passed no test itself" in note for note in analysis.notes)
    assert_consistent(analysis)


def test_a_faint_column_that_also_matters_alone_needs_no_context(data_dir):
    # f5 passes its test only beside sex, which passes none.
    vowels = pd.read_csv(data_dir / "tables/vowel_context.csv")
    analysis = identify(vowels, "class", ignore="split", group=["speaker", "class"], budget=20_000)
    assert (analysis.role_of("f5"), analysis.role_of("sex")) == ("primary", "likely context")
    assert_consistent(analysis)
