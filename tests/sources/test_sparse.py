"""Vowpal Wabbit, libffm and libsvm text, from lines to features."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfm.errors import Reason, StreamfmError
from streamfm.features.inference.implied import with_implied_settings
from streamfm.pipeline import train
from streamfm.pipeline.run import Run
from streamfm.settings import Settings, SourceSettings
from streamfm.sources.files.framing import Head
from streamfm.sources.files.sparse_lines import LIBFFM, LIBSVM, VW
from streamfm.sources.files.sparse_parser import LABEL, UNNAMED, WEIGHT, SparseLines
from streamfm.sources.opening import Sources
from tests.features.reference import key_of
from tests.features.support import featurized, file_chunks, file_source, read, schema_of
from tests.guard_page import before_guard_page

MISSING = {b"\xff": 1}


def schema_with(*names):
    return schema_of(dict.fromkeys(names, "tokens"), LABEL, WEIGHT)


def features_of(fields):
    return [
        (place, key, pytest.approx(x))
        for place, (name, tokens) in enumerate(fields.items())
        for key, x in sorted((key_of(token, name), x) for token, x in tokens.items())
    ]


@pytest.fixture
def chunks(tmp_path):
    def chunks(text, name="log", **options):
        (tmp_path / name).write_bytes(text.encode(errors="surrogateescape"))
        return file_chunks(tmp_path / name, **options)

    return chunks


@pytest.mark.parametrize(
    ("line", "label", "weight", "fields"),
    [
        ("-1 |a x é:0.5 |A x", 0, 1, {"a": {"x": 1, "é": 0.5}, "A": {"x": 1}, "b": MISSING}),
        ("1 2.5 tag|a x\ty |b", 1, 2.5, {"a": {"x": 1, "y": 1}, "b": MISSING}),
        ("1 2|a 7.0", 1, 1, {"a": {"7.0": 1}}),
        ("1 3 0 'tag |a:2 x y:.75 x |a z", 1, 3, {"a": {"x": 4, "y": 1.5, "z": 1}}),
        ("0 | x:0 city:no y:-1e-1 |_label z", 0, 1, {UNNAMED: {"city:no": 1, "y": -0.1}, "|_label": {"z": 1}}),
        ("1\t0:3:0.5 12:7:1 0:4:2", 1, 1, {"0": {"3": 0.5, "4": 2}, "12": {"7": 1}}),
        ("# a comment\n+1 3:.5 7:1 # another", 1, 1, {UNNAMED: {"3": 0.5, "7": 1}}),
    ],
)
@pytest.mark.parametrize("form", ["{}", "\ufeff{}\r\n\r\n", "{}\r# end\r"], ids=["bare", "crlf", "cr"])
def test_a_line_is_known_by_content_and_read(line, label, weight, fields, form, chunks):
    (event,) = featurized(schema_with(*fields), chunks(form.format(line)))
    assert event[:4] == (Reason.NONE, features_of(fields), label, weight)


@pytest.mark.parametrize(
    ("format", "line", "reason"),
    [
        *(("vw", f"{label} |a x", Reason.COMPOUND_LABEL) for label in ("1,2", "1:0.5:0.2", "shared", "ccb shared")),
        *(("vw", line, Reason.BAD_FEATURE) for line in ("1 x", "1 |a :3", "1 |a:b x")),
        ("vw", "1 1 0.5 |a x", Reason.BASE_PREDICTION),
        ("vw", "1 tag |a x", Reason.BAD_WEIGHT),
        ("vw", "1|a x", Reason.MISSING_LABEL),
        ("vw", "2 |a x", Reason.UNKNOWN_LABEL),
        ("vw", "1 |a \udcff", Reason.INVALID_UTF8),
        ("vw", "1 |a" + "".join(f" {n}" for n in range(20_001)), Reason.TOO_MANY_VALUES),
        ("libsvm", "1 qid:3 1:1", Reason.QUERY_ID),
        *(("libsvm", line, Reason.COMPOUND_LABEL) for line in ("1,2 1:1", "1:0.5 1:1")),
        *(("libsvm", f"1 {word}", Reason.BAD_FEATURE) for word in ("1", "1:", "1:x", "1:1,5", "1:2:3", "1:1e")),
        *(("libffm", f"1 {word}", Reason.BAD_FEATURE) for word in ("1:1", ":1:1", "1::1")),
        ("libffm", "0:1:1", Reason.MISSING_LABEL),
    ],
    ids=lambda given: ascii(given)[:20],
)
def test_a_bad_line_is_rejected_by_reason_and_spoils_no_other(format, line, reason, chunks):
    good = {"vw": "1 |a y", "libsvm": "1 1:1", "libffm": "1 0:1:1"}[format]
    first, bad, last = featurized(schema_with("a", "0", UNNAMED), chunks(f"{good}\n{line}\n{good}\n", format=format))
    assert (first.reason, bad.reason, last.features) == (Reason.NONE, reason, first.features)


def test_json_and_unlabelled_lines_give_the_same_features(chunks):
    schema = schema_with(UNNAMED).for_scoring()
    events = read(schema, [{UNNAMED: "1:0.5 7"}, {UNNAMED: [7, "1:0.5"]}])
    events += featurized(schema, chunks("1:0.5 7:1\n", "e.svm", learning=False))
    assert [event.features for event in events] == [features_of({UNNAMED: {"1": 0.5, "7": 1}})] * 3


def test_a_large_value_is_binned_by_name_sign_and_power_of_two(chunks):
    words = ["1:1024", "1:2047.5", "1:2048", "1:-1024", "2:1024", "1:1e300", "1:1"]
    events = featurized(schema_with(UNNAMED), chunks("".join(f"1 {word}\n" for word in words)))
    assert [event.xs for event in events] == [[1]] * len(words)
    assert events[0].keys == events[1].keys
    assert len({event.keys[0] for event in events}) == len(words) - 1


@pytest.mark.parametrize("word", ["{0}:{1:.2f}", "{0}:{0}:{1:.2f}"], ids=["libsvm", "libffm"])
def test_unscaled_values_are_learned_under_the_defaults(word, tmp_path):
    random = np.random.default_rng(0)
    sizes = random.normal(size=(5000, 3))
    clicks = random.random(len(sizes)) < 1 / (1 + np.exp(1 - sizes @ [0.6, -0.6, 0]))
    lines = (
        " ".join([str(int(click)), *(word.format(*feature) for feature in enumerate(3000 * np.exp(row)))])
        for click, row in zip(clicks, sizes, strict=True)
    )
    (log := tmp_path / "log").write_text("\n".join(lines))
    train(run := Run(Settings.of({})), Sources(file_source(log)), threading.Event())
    rate = clicks.mean()
    assert run.summary()["logloss"] < -0.97 * (rate * np.log(rate) + (1 - rate) * np.log1p(-rate))


def test_a_file_resumes_at_any_line(chunks):
    text, schema = "".join(f"1 |a {n} |n{n % 3} x\n" for n in range(5000)), schema_with("a", "n1")
    whole = chunks(text)
    rest = chunks(text, positions={whole[0].origin: whole[0].position_after(4001)})
    assert [event.keys for event in featurized(schema, rest)] == [e.keys for e in featurized(schema, whole)[4001:]]


def test_the_format_implies_the_label_the_weight_and_the_fields(chunks):
    implied = with_implied_settings(Settings.of({"ignore": "c"}), chunks("1 |a x\n0 |b y |c z\n1 |d y |e :1\n"))
    assert (implied["label"], implied["weight"], list(implied["fields"])) == (LABEL, WEIGHT, ["a", "b"])
    assert with_implied_settings(Settings.of({}), chunks("y|a\n1|b c\n")) == Settings.of({})


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        ("1 1:1\n2 1:1\n3 1:1\n", {}, "multiclass and regression"),
        ("1 |a x\n", {"label": "click"}, "leave out --label"),
        ("1 |user x\n", {"ignore": "u"}, "'u' is no namespace"),
        ("1" + "".join(f" {n}:1:1" for n in range(300)), {}, "300 namespaces or fields"),
        ("1" + "".join(f" {n}:1:1" for n in range(5000)), {}, "over 1,024 namespaces or fields"),
    ],
    ids=lambda given: ascii(given)[:20],
)
def test_what_is_refused_outright(text, given, message, chunks):
    with pytest.raises(StreamfmError, match=message):
        with_implied_settings(Settings.of(given), chunks(text))


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.text("1 |:a\n'#", max_size=40), st.sampled_from([VW, LIBFFM, LIBSVM]))
def test_any_text_is_read_within_its_bounds(text, dialect):
    form = SparseLines(dialect, Head("log", b"", SourceSettings()))
    if table := form.table(text.encode(), form.frame(before_guard_page(text.encode()), True)):
        table.validate(full=True)
