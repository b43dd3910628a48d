import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from benchmarks import runs as simulations
from tests.support import ODD_NAMES, noisy_scores, shared
from torch_confmat import ConfusionMatrix, EntityConfusionMetrics, Score, compare_runs, evaluate

TARGET = np.arange(600) % 3
SITE = np.array(["north", "south"])[np.arange(600) // 300]
NAMES = [*ODD_NAMES, "a|b *c* _d_ `e` [f](g)", "[1] 50% & #2 {x} ~^\\ --", "two\nlines"]


def run(seed, right=0.85, **more):
    """`right` may differ from row to row."""
    preds = np.where(np.random.default_rng(seed).random(600) < right, TARGET, (TARGET + 1) % 3)
    return evaluate(preds=preds, target=TARGET, **{"ids": range(600), "groups": {"site": SITE}} | more)


def seeds(first, count=5, right=0.85, **more):
    return [run(first + each, right, **more) for each in range(count)]


def accuracies(results):
    return np.array([result.counts.trace().item() / 600 for result in results])


def by_fold(shift=0.0, **more):
    data = shared("hpc_cv.npz")
    probs = data["probs"] + [shift, 0, 0, 0]
    settings = {"from_logits": False, "ids": range(len(probs)), "groups": {"fold": data["fold"]}} | more
    return evaluate(preds=probs / probs.sum(1, keepdims=True), target=data["target"], **settings)


def test_runs_that_err_independently_get_welchs_test():
    old, new = seeds(0), seeds(10, 4, 0.88)
    runs = compare_runs({"old": old, "new": new}, "accuracy")
    summary, found = runs.summary("new", "accuracy"), runs.difference("new", "accuracy")
    assert summary[:3] == pytest.approx((accuracies(new).mean(), accuracies(new).std(ddof=1), 4))
    welch = stats.ttest_ind(accuracies(new), accuracies(old), equal_var=False)
    assert (found.low, found.high) == pytest.approx(welch.confidence_interval(), abs=0.003)
    assert found.method == "seeds and test set, paired by id"


def test_more_seeds_do_not_pass_for_more_data():
    def model(knack, count):  # every seed gets nearly the same rows right
        return seeds(100 * knack, count, np.where(np.random.default_rng(knack).random(600) < 0.8, 0.999, 0.001))

    for count in (3, 12):
        old, new = model(1, count), model(2, count)
        runs = compare_runs({"old": old, "new": new}, "accuracy")
        assert runs.summary("old", "accuracy")[3:] == pytest.approx(old[0].interval("accuracy"), abs=0.007)
        assert runs.difference("new", "accuracy")[1:3] == pytest.approx(new[0].paired_test(old[0])[1:3], abs=0.007)


def test_equal_methods_are_seldom_told_apart_and_a_broken_class_is_found():
    equal_accuracy, _, unlike, lone, better, retrained, _, broken = map(float, simulations.simulated(5, 30)[1:])
    assert max(equal_accuracy, unlike, lone, retrained) < 17
    assert min(better, broken) > 50


def test_one_run_a_side_is_the_paired_test_with_a_note():
    old, new = run(0), run(1, 0.9)
    runs = compare_runs({"old": old, "new": new}, ["accuracy", "f1"])
    for score in ("accuracy", "f1"):
        assert runs.difference("new", score) == new.paired_test(old, score)[:5]
    assert "seeds are not covered" in str(runs)


def test_without_samples_it_uses_what_the_counts_allow_and_says_so(tmp_path):
    def model(first, **more):
        return seeds(first, 3, ids=None, **more)

    def method(score="accuracy", **more):
        return compare_runs({"a": model(0, **more), "b": model(5, **more)}, score).difference("b", score).method

    assert method(groups=None) == "seeds and test set, unpaired"
    assert method(groups={"patient": np.arange(600) // 20}) == "seeds and test set, paired by patient"
    assert method("accuracy_worst_site") == method(weight=np.ones(600) / 3, groups=None) == "seeds only"
    cost = Score(lambda counts: counts[0, 1], higher_is_better=False)
    results = {name: seeds(first, 3, scores={"cost": cost}) for name, first in (("a", 0), ("b", 5))}
    paths = {name: [each.save(tmp_path / f"{name}{at}.json") for at, each in enumerate(results[name])] for name in "ab"}
    assert compare_runs(paths).summary("b", "cost").mean == pytest.approx(
        np.mean([r.counts[0, 1] for r in results["b"]])
    )
    assert compare_runs(paths, {"cost": cost}).difference("b", "cost") == compare_runs(results).difference("b", "cost")


def test_folds_get_nadeau_and_bengios_test():
    old, new = by_fold().by("fold"), by_fold(0.3).by("fold")
    runs = compare_runs({"old": old, "new": dict(reversed(list(new.items())))}, "accuracy", over="folds")
    assert runs.summary("old", "accuracy")[:3] == pytest.approx((0.708646, 0.024693, 10), abs=1e-6)
    gains = np.array([new[fold].score("accuracy") - old[fold].score("accuracy") for fold in old])
    t = gains.mean() / np.sqrt((1 / 10 + 1 / 9) * gains.var(ddof=1))
    assert runs.difference("new", "accuracy").p_value == pytest.approx(2 * stats.t.sf(abs(t), 9))
    assert {(each.where, each.key) for each in runs.worse("new")} >= {("class", "1")}


def test_a_repeated_cross_validation_is_known_by_its_ids_or_its_groups():
    def repeats(first):
        return [run(first + at, groups={"fold": np.arange(600) // (at + 1) % 5}).by("fold") for at in range(2)]

    nested = {"old": repeats(0), "new": repeats(5)}
    flat = {name: [fold for each in groups for fold in each.values()] for name, groups in nested.items()}
    gains = np.subtract(*([fold.score("f1") for fold in flat[name]] for name in ("new", "old")))
    wanted = 2 * stats.t.sf(abs(gains.mean()) / np.sqrt((1 / 10 + 1 / 4) * gains.var(ddof=1)), 9)
    for models in (nested, flat):
        assert compare_runs(models, over="folds").difference("new", "f1").p_value == pytest.approx(wanted)


def test_a_pooled_ranking_score_stands_beside_the_mean_over_folds():
    data, result = shared("hpc_cv.npz"), by_fold(scores="auroc")
    rows = [data["fold"] == fold for fold in np.unique(data["fold"])]
    areas = [metrics.roc_auc_score(data["target"][at], data["probs"][at], multi_class="ovr") for at in rows]
    assert f"{np.mean(areas):.4f} as the mean over the folds" in str(result)
    assert "auroc_mean_fold" in by_fold(0.1, scores="auroc").compare(result).scores
    assert "auroc_mean_fold" in compare_runs({"a": result}).to_pandas()
    assert "needs keep_samples=True" in str(by_fold(scores="auroc", ids=None))


def test_several_models_get_holms_correction_in_the_table():
    multipletests = pytest.importorskip("statsmodels.stats.multitest").multipletests
    runs = compare_runs({f"m{at}": seeds(10 * at, 4, 0.85 + at / 80) for at in range(4)}, "f1", baseline="m1")
    table = runs.to_pandas()["f1"].drop("m1")
    assert list(table.p_value) == [runs.difference(model, "f1").p_value for model in table.index]
    assert list(table.p_holm) == pytest.approx(multipletests(table.p_value, method="holm")[1])
    assert f"{table.p_holm['m2']:.3f}" in str(runs)
    assert "Holm's correction for 3 comparisons" in str(runs)


def test_worse_names_the_class_or_group_and_heeds_the_tolerance():
    models = {
        "old": seeds(0),
        "same": run(7),
        "class": run(8, np.where(TARGET == 2, 0.6, 0.975)),
        "site": run(9, np.where(SITE == "south", 0.7, 1)),
    }
    runs = compare_runs(models)
    assert runs.worse("same") == []
    [found] = runs.worse("class")
    assert found[:3] == ("class", "2", "recall")
    assert found.after == pytest.approx(models["class"].counts[2, 2].item() / 200)
    assert [each[:3] for each in runs.worse("site")] == [("site", "south", "accuracy")]
    assert runs.worse("class", tolerance=0.05)
    assert not runs.worse("class", tolerance=0.25)


@pytest.mark.parametrize("baseline_runs", [1, 5])
def test_the_smallest_drop_that_worse_prints_is_the_smallest_that_it_finds(baseline_runs):
    def with_hits(hits):
        return ConfusionMatrix([[hits // 2, 1000 - hits // 2], [1000 - (hits + 1) // 2, (hits + 1) // 2]])

    def overall(hits):
        old = [with_hits(each) for each in (1800, 1790, 1810, 1795, 1805)[:baseline_runs]]
        return compare_runs({"old": old, "new": with_hits(hits)}).worse("new")

    drop = 2000 * float(re.findall(r"would show is (0\.\d+)", str(overall(1800)))[0])
    assert overall(int(1800 - drop) - 1)[0].where == "overall"
    assert "overall" not in [each.where for each in overall(int(1800 - drop) + 2)]


def test_worse_goes_by_f1_for_entities_and_by_images_for_pixels():
    def tagged(seed, right):
        metric, target = EntityConfusionMetrics(["O", "B-A"]), np.tile([1, 0], (300, 2))
        metric.update(np.where(np.random.default_rng(seed).random(target.shape) < right, target, 1 - target), target)
        return metric.result()

    def masks(seed, low, **more):
        random = np.random.default_rng(seed)
        right = random.random((40, 2000)) < random.uniform(low, 1, (40, 1))
        return evaluate(preds=right, target=np.ones_like(right), task="binary", **more)

    runs = compare_runs({"old": [tagged(seed, 0.9) for seed in range(5)], "new": tagged(9, 0.7)})
    assert runs.worse("new")[0][:3] == ("overall", None, "f1")
    old, *others = (masks(seed, low, group_by="sample") for seed, low in enumerate((0.7, 0.7, 0.1)))
    assert [bool(compare_runs({"old": old, "new": each}).worse("new")) for each in others] == [False, True]
    with pytest.raises(ValueError, match="Give the baseline several seeds"):
        compare_runs({"old": masks(0, 0.7), "new": masks(1, 0.7)}).worse("new")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: run(9, class_names=["0", "1", "2", "3"]), "classes differ in '3'"),
        (lambda: run(9, ids=range(1, 601)), "different ids.*over='folds'"),
        (lambda: evaluate(preds=TARGET[1:], target=TARGET[1:]), "test sets are not the same"),
        (lambda: run(9, weight=np.ones(600)), "only one of them is weighted"),
        (lambda: run(9, groups=None), "has no f1_mean_site.*group_by"),
    ],
)
def test_a_run_that_does_not_fit_is_refused_by_name(bad, message):
    with pytest.raises(ValueError, match=f"Run 2 of 'new'.*{message}"):
        compare_runs({"old": seeds(0, 2), "new": [run(5), bad()]}, "f1_mean_site")


def test_files_and_folds_that_do_not_fit_are_refused_by_name(tmp_path):
    path = run(0).save(tmp_path / "a.json")
    (tmp_path / "link.json").symlink_to(path)
    with pytest.raises(ValueError, match=r"link.json\) of 'new': it is the same file as run 1"):
        compare_runs({"old": str(path), "new": tmp_path.glob("link*")})
    with pytest.raises(FileNotFoundError, match=r"b.json\) of 'new'"):
        compare_runs({"old": path, "new": tmp_path / "b.json"})
    with pytest.raises(ValueError, match="'new' has no runs"):
        compare_runs({"old": path, "new": tmp_path.glob("c*")})
    folds = run(0, groups={"fold": np.arange(600) // 150}).by("fold")
    for others, message in (
        (list(folds.values())[::-1], "Fold 1 of 'new'.*different ids"),
        (list(folds.values())[1:], "'new' has 3 folds, but 'old' has 4"),
        ({key + 1: fold for key, fold in folds.items()}, "Fold 0 of 'old': 'new' has no such fold"),
    ):
        with pytest.raises(ValueError, match=message):
            compare_runs({"old": folds, "new": others}, over="folds")
    with pytest.raises(ValueError, match="pass over='seeds'"):
        compare_runs({"old": seeds(0), "new": seeds(5)}, over="folds")


def test_classes_in_another_order_are_matched_by_name():
    def named(seed, order):
        return run(seed, class_names=[*map(int, order)])

    old = [named(seed, ["0", "1", "2"]) for seed in range(3)]
    straight, turned = (
        compare_runs({"old": old, "new": named(9, order)}) for order in (["0", "1", "2"], ["2", "0", "1"])
    )
    assert str(straight) == str(turned)


@pytest.fixture(scope="module")
def oddly_named():
    return compare_runs({name: seeds(5 * at, 2) for at, name in enumerate(NAMES)}, {"a_1 & <i>": "accuracy"})


def test_names_stay_text_in_markdown_html_and_pandas(oddly_named):
    markdown, soup = pytest.importorskip("markdown_it"), pytest.importorskip("bs4").BeautifulSoup
    render, shown = markdown.MarkdownIt("commonmark").enable("table").render, [n.replace("\n", r"\n") for n in NAMES]
    for page in (render(oddly_named.to_markdown()), oddly_named._repr_html_()):
        assert [cell.text for cell in soup(page, "html.parser").select("td:first-child")] == shown
    assert "'=1+1" in oddly_named.to_pandas(escape_formulas=True).index
    result = soup(render(ConfusionMatrix(np.eye(len(NAMES)), NAMES).to_markdown()), "html.parser")
    _, classes = result.select("table")
    assert [cell.text for cell in classes.select("td:first-child")][:-2] == shown
    assert [cell.text for cell in classes.select("tr:last-child td")] == ["weighted avg", *["1.0000"] * 3, "9"]


def test_the_latex_compiles_and_names_stay_text(oddly_named, tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex with booktabs, and pdftotext")
    table = oddly_named.to_latex().replace("گربه", "cat")  # which pdflatex has no font for
    start = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=60cm\begin{document}"
    (tmp_path / "table.tex").write_text(f"{start}\n{table}\\end{{document}}", encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "table.pdf", "-"], text=True)
    assert all(part in text for part in ("<b>x</b>", "=1+1", "a|b *c*", "[1] 50% & #2 {x}", "--", "$5", "±"))


def test_figures_have_a_dot_or_a_named_curve_for_each_run():
    def ranked(seed):
        scores = np.random.default_rng(seed).normal(TARGET % 2)
        return evaluate(preds=scores, target=TARGET % 2, task="binary", from_logits=True, curves=True), scores

    models = {name: [ranked(2 * at + each)[0] for each in range(2)] for at, name in enumerate(["_a", "$b$"])}
    runs = compare_runs(models, "auroc")
    dots = [each.get_offsets()[:, 0].tolist() for each in runs.plot()[1].collections[1::2]]
    areas = [metrics.roc_auc_score(TARGET % 2, ranked(seed)[1]) for seed in range(4)]
    assert np.ravel(dots) == pytest.approx(areas)
    legend = runs.plot(kind="roc")[1].get_legend()
    assert legend.get_texts()[0].get_text() == f" _a ({np.mean(areas[:2]):.3f} ± {np.std(areas[:2], ddof=1):.3f})"
    assert len({str(line.get_color()) for line in legend.get_lines()}) == 2
    _, ax = models["_a"][0].plot(kind="roc", label="first")
    models["_a"][1].plot(ax, kind="roc", label="second", title="$5 or $6")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        f" first ({areas[0]:.3f})",
        f" second ({areas[1]:.3f})",
    ]
    assert (ax.get_title(), len({line.get_color() for line in ax.get_legend().get_lines()})) == ("$5 or $6", 2)


def test_a_paired_test_of_one_class():
    (old_scores, target), (new_scores, _) = noisy_scores(300, 3), noisy_scores(300, 3, lift=2)
    old, new = (evaluate(preds=each, target=target, ids=range(300)) for each in (old_scores, new_scores))
    fixed = np.flatnonzero((target == 1) & (old_scores.argmax(1) != 1) & (new_scores.argmax(1) == 1))
    test = new.paired_test(old, "recall", of=1)
    assert test.difference == pytest.approx(len(fixed) / (target == 1).sum())
    assert set(fixed) <= set(test.fixed)
    assert test.p_value == pytest.approx(stats.binomtest(0, len(fixed)).pvalue, abs=0.01)
