"""Hints with the real embedding model, and their quality on labelled queries."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import Any

import pytest

from harness.events import reported
from harness.knowledge import ask, propose, report
from harness.lab import wait_for
from harness.node import Node

# A debug build runs the model about thirty times slower than a release.
pytestmark = pytest.mark.timeout(1200)

Labelled = list[dict[str, Any]]

LESSONS = {
    "refund": "A refund is rejected unless the order number is in upper case",
    "lint": "The linter crashes on versions of Node older than 20",
    "disk": "The build machine runs out of disk space unless old Docker images are pruned",
}


def test_a_lesson_is_found_in_other_words(lab):
    node = Node(lab, {})
    propose(node, LESSONS)
    reply = ask(node, "giving a customer their money back")
    assert [hint["knowledge_id"] for hint in reply["hints"]] == ["refund"]
    assert reply["hints"][0]["matched_by"][0].startswith("semantic:")
    assert (reply["matcher"], reply["pending"]) == ("bm25-embedding.v1", 0)
    assert ask(node, "Who painted the Mona Lisa?")["hints"] == []

    propose(node, {"space": "Docker builds fail when the disk is full"})
    near = node.get("/v1/observations/knowledge/embeddings/neighbors", id="space")
    assert [lesson["id"] for lesson in near["neighbors"]] == ["disk"]


def test_a_restart_embeds_nothing_again(lab):
    node = Node(lab, {}, env={"PILLION_LOG": "pillion_experience=debug"})
    propose(node, LESSONS)
    before = ask(node, "no storage left")["hints"][0]
    wait_for(lambda: "embedded count=3" in node.process.stderr, "the log of the first start")
    node.process.stop()
    node.start()
    after = ask(node, "no storage left")["hints"][0]
    assert (after["knowledge_id"], after["matched_by"]) == ("disk", before["matched_by"])
    assert "embedded" not in node.process.stderr


def test_tools_are_found_before_and_after_feedback(lab, shared, capsys):
    node, queries = stocked(lab, shared / "data/retrieval/toole")
    answerable = [query for query in queries if query["relevant"]]
    replies = {query["id"]: ask(node, query["text"], limit=10)["hints"] for query in answerable}
    recall, mrr = scores(answerable, replies)

    # Half of each item's queries give feedback, where the item was offered at all.
    of_item = defaultdict(list)
    for query in answerable:
        of_item[query["relevant"][0]].append(query)
    taught = [query for own in of_item.values() for query in own[: len(own) // 2]]
    tested = [query for own in of_item.values() for query in own[len(own) // 2 :]]
    helpful = [
        reported("", "hint.outcome", hint_id=hint["hint_id"], outcome="helpful")
        for query in taught
        for hint in replies[query["id"]]
        if hint["knowledge_id"] in query["relevant"]
    ]
    report(node, helpful)
    replies = {query["id"]: ask(node, query["text"], limit=10)["hints"] for query in tested}
    later_recall, later_mrr = scores(tested, replies)

    with capsys.disabled():
        print(f"\ntoole: recall@5 {recall:.3f}, MRR@10 {mrr:.3f}")
        print(f"toole after feedback: recall@5 {later_recall:.3f}, MRR@10 {later_mrr:.3f}")
    assert recall >= 0.81
    assert mrr >= 0.71
    assert later_recall >= 0.85
    assert later_mrr >= 0.76


def test_off_topic_queries_get_no_hint(lab, shared, capsys):
    node, queries = stocked(lab, shared / "data/retrieval/procmem")
    replies = {query["id"]: ask(node, query["text"], limit=10)["hints"] for query in queries}
    answerable = [query for query in queries if query["relevant"]]
    silent = [not replies[query["id"]] for query in queries if not query["relevant"]]
    recall, mrr = scores(answerable, replies)
    with capsys.disabled():
        print(f"\nprocmem: recall@5 {recall:.3f}, MRR@10 {mrr:.3f}", end=", ")
        print(f"silent on {sum(silent)} of {len(silent)}")
    assert mean(silent) >= 0.8
    assert all(replies[query["id"]] for query in answerable)


def stocked(lab, folder: Path) -> tuple[Node, Labelled]:
    """A node with default settings that knows a set's corpus, and the set's queries."""
    corpus, queries = (
        [json.loads(line) for line in (folder / name).read_text().splitlines()]
        for name in ("corpus.jsonl", "queries.jsonl")
    )
    node = Node(lab, {})
    propose(node, {item["id"]: item["text"] for item in corpus})
    return node, queries


def scores(queries: Labelled, replies: dict[str, Any]) -> tuple[float, float]:
    """Recall@5 and MRR@10."""
    recalls, reciprocals = [], []
    for query in queries:
        hits = [hint["knowledge_id"] in query["relevant"] for hint in replies[query["id"]]]
        recalls.append(sum(hits[:5]) / min(5, len(query["relevant"])))
        reciprocals.append(1 / (hits.index(True) + 1) if any(hits) else 0)
    return mean(recalls), mean(reciprocals)


def test_scripts_that_the_model_cannot_read_are_matched_on_words(lab):
    node = Node(lab, {})
    lessons = {"ru": "Перед возвратом проверьте статус заказа", "zh": "退款之前必须先查询订单状态"}
    propose(node, {**lessons, "en": "Check the order status before a refund"})
    for query, expected in [
        ("Какая завтра погода в Москве", []),
        ("明天北京的天气怎么样", []),
        ("как сделать возврат заказа", ["ru"]),
        ("如何查询订单", ["zh"]),
    ]:
        reply = ask(node, query)
        assert [hint["knowledge_id"] for hint in reply["hints"]] == expected
        assert "Latin" in reply["notice"]
    assert [hint["knowledge_id"] for hint in ask(node, "give the money back")["hints"]] == ["en"]
