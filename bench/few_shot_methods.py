"""Ways to learn labels from a few texts. Each imports its libraries, and returns a function that fits."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Label = str | list[str]  # one of a set, or every one that applies
Predict = Callable[[list[str]], list[Any]]
Fit = Callable[[list[str], list[Any]], Predict]


class Settings(NamedTuple):
    encoder: str
    static: str  # model2vec's model
    setfit_steps: int


def ours(settings: Settings) -> Fit:
    from laya_mlx import fit, load

    def fitted(texts: list[str], labels: list[Label]) -> Predict:
        with tempfile.TemporaryDirectory() as work:
            rows = (
                json.dumps({"text": text, "label": label}) for text, label in zip(texts, labels, strict=True)
            )
            (table := Path(work) / "rows.jsonl").write_text("\n".join(rows))
            fit(table, Path(work) / "model", model=settings.encoder)
            agent = load(Path(work) / "model")

        def predict(texts: list[str]) -> list[Label]:
            answers = [result["answers"] for result in agent.predict_batch(texts, agent.questions or {})]
            if isinstance(labels[0], str):
                return [one["label"]["choice"] for one in answers]
            return [[key for key in one if one[key]["noul"] >= 0.5] for one in answers]

        return predict

    return fitted


def setfit(settings: Settings) -> Fit:
    """Its defaults, but for the bound on steps."""
    import torch
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from sklearn.preprocessing import MultiLabelBinarizer

    def fitted(texts: list[str], labels: list[Any]) -> Predict:
        tags = None if isinstance(labels[0], str) else MultiLabelBinarizer().fit(labels)
        model = SetFitModel.from_pretrained(
            settings.encoder, multi_target_strategy="one-vs-rest" if tags else None
        )
        model.model_body.to(torch.float32)  # it is stored in bfloat16, which is slow on most CPUs
        data = Dataset.from_dict(
            {"text": texts, "label": tags.transform(labels).tolist() if tags else labels}
        )
        with tempfile.TemporaryDirectory() as work:
            quiet = {"report_to": "none", "save_strategy": "no", "show_progress_bar": False}
            arguments = TrainingArguments(output_dir=work, max_steps=settings.setfit_steps, **quiet)
            Trainer(model=model, args=arguments, train_dataset=data).train()

        def predict(texts: list[str]) -> list[Any]:
            found = model.predict(texts, as_numpy=True)
            return tags.inverse_transform(found) if tags else list(found)

        return predict

    return fitted


def embeddings(settings: Settings) -> Fit:
    import torch
    from sentence_transformers import SentenceTransformer

    def features(_: list[str]) -> Callable[[list[str]], Any]:
        model = SentenceTransformer(settings.encoder).to(torch.float32)
        return lambda texts: model.encode(texts, normalize_embeddings=True)

    return _logistic_regression(features, standardise=True)


def tf_idf(_: Settings) -> Fit:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return _logistic_regression(
        lambda texts: make_union(words, characters).fit(texts).transform, standardise=False
    )


def model2vec(settings: Settings) -> Fit:
    from model2vec import StaticModel

    return _logistic_regression(
        lambda _: StaticModel.from_pretrained(settings.static).encode, standardise=True
    )


def _logistic_regression(features: Callable[[list[str]], Any], standardise: bool) -> Fit:
    """Classes are balanced, which is what gives it its best F1 on rare labels."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

    def fitted(texts: list[str], labels: list[Any]) -> Predict:
        encode = features(texts)
        tags = None if isinstance(labels[0], str) else MultiLabelBinarizer().fit(labels)
        head = LogisticRegression(C=0.1 if standardise else 30, max_iter=1000, class_weight="balanced")
        model = make_pipeline(*[StandardScaler()] * standardise, OneVsRestClassifier(head) if tags else head)
        model.fit(encode(texts), tags.transform(labels) if tags else labels)

        def predict(texts: list[str]) -> list[Any]:
            found = model.predict(encode(texts))
            return tags.inverse_transform(found) if tags else list(found)

        return predict

    return fitted


METHODS = {"fit": ours, "setfit": setfit, "embeddings": embeddings, "tf-idf": tf_idf, "model2vec": model2vec}
