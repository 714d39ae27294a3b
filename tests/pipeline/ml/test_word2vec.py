"""`Word2Vec` and `Word2VecModel`, with the classes of `pyspark.ml.feature` as the reference."""

import inspect
import random
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PythonException
from pyspark.ml import Pipeline, PipelineModel, feature
from pyspark.ml.linalg import Vectors

from skipstream import Embeddings
from skipstream.errors import InputError
from skipstream.exports.formats import export
from skipstream.pipeline.ml import Word2Vec, Word2VecModel, joins
from skipstream.pipeline.spark import executor_environment
from tests.support.models import generate_random_vectors, write_model

FORMAT_1_MODEL = Path(__file__).parents[2] / "fixtures/format_1/spark_model"
WORDS = ["the", "cat", "sat", "new", "york", "new_york", "a b", "7", *(f"w{i}" for i in range(40))]
VECTORS = generate_random_vectors(len(WORDS), 6)
WITH_BROADCAST_AND_JOINS = pytest.mark.parametrize(
    "broadcast_limit", [1 << 20, 0], ids=["broadcast", "joins"]
)


@pytest.fixture(scope="module", autouse=True)
def two_shuffle_partitions(spark):
    original = spark.conf.get("spark.sql.shuffle.partitions")
    spark.conf.set("spark.sql.shuffle.partitions", "2")
    yield
    spark.conf.set("spark.sql.shuffle.partitions", original)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), WORDS, VECTORS, shard_count=2)


@pytest.fixture(scope="module")
def mllib_model(spark, model_directory, tmp_path_factory):
    """Spark's own Word2VecModel, loaded from an export of `model_directory`."""
    target = tmp_path_factory.mktemp("mllib")
    export(model_directory, "spark-ml", target)
    return feature.Word2VecModel.load(str(target)).setInputCol("text").setOutputCol("vector")


def open_model(directory, broadcast_limit):
    return Word2VecModel.fromOutput(
        directory, inputCol="text", outputCol="vector", broadcastLimit=broadcast_limit
    )


def collect_vectors(dataframe, sort_column="id"):
    rows = sorted(dataframe.collect(), key=lambda row: row[sort_column])
    return [None if row.vector is None else row.vector.toArray() for row in rows]


def get_defaults(estimator):
    return {param.name: value for param, value in estimator.extractParamMap().items()}


def test_spark_reads_embeddings_table_and_export(spark, model_directory, mllib_model):
    expected = dict(zip(WORDS, VECTORS.tolist(), strict=True))
    assert {row.word: list(row.vector) for row in mllib_model.getVectors().collect()} == expected
    table = spark.read.parquet(str(model_directory / "embeddings"))
    assert {row.word: row.vector for row in table.collect()} == expected
    assert mllib_model.getVectorSize() == 6


@WITH_BROADCAST_AND_JOINS
def test_transform_matches_mllib(spark, model_directory, mllib_model, broadcast_limit):
    generator = random.Random(0)
    tokens = [*WORDS, *["", None, "oov", "The", " ", "\0", "the\ncat"] * 4]
    documents = [[], [""], [None], ["the", None, ""], ["the", None, ""]]
    documents += [generator.choices(tokens, k=generator.randrange(12)) for _ in range(300)]
    documents.append(generator.choices(tokens, k=5000))
    dataset = spark.createDataFrame(list(enumerate(documents)), "id int, text array<string>")
    actual = open_model(model_directory, broadcast_limit).transform(dataset)
    expected = mllib_model.transform(dataset)
    assert actual.schema == expected.schema
    np.testing.assert_allclose(collect_vectors(actual), collect_vectors(expected), atol=1e-6)


@WITH_BROADCAST_AND_JOINS
def test_get_vectors_matches_mllib(model_directory, mllib_model, broadcast_limit):
    actual = collect_vectors(open_model(model_directory, broadcast_limit).getVectors(), "word")
    np.testing.assert_array_equal(actual, collect_vectors(mllib_model.getVectors(), "word"))


@WITH_BROADCAST_AND_JOINS
def test_find_synonyms_matches_mllib(model_directory, mllib_model, broadcast_limit):
    model = open_model(model_directory, broadcast_limit)
    for query in ("cat", "w39", Vectors.dense(VECTORS[3])):
        actual = dict(model.findSynonymsArray(query, 5))
        expected = dict(mllib_model.findSynonymsArray(query, 5))
        assert actual == pytest.approx(expected, abs=1e-5)
        assert list(actual) == list(expected)
    assert model.findSynonyms("Cat", 2).dtypes == mllib_model.findSynonyms("cat", 2).dtypes
    with pytest.raises(KeyError, match="did you mean: cat"):
        model.findSynonyms("catt", 2)


@WITH_BROADCAST_AND_JOINS
def test_transform_applies_tokenizer_phrases_and_subwords(spark, tmp_path, broadcast_limit):
    write_model(
        tmp_path,
        WORDS,
        VECTORS,
        settings={"train.buckets": 50},
        phrases=[(0, "new", "york")],
        subwords=(np.arange(0, 50, 2), generate_random_vectors(25, 6, seed=1)),
    )
    texts = ["The cats sat in New York.", "", "?!", None]
    dataset = spark.createDataFrame(list(enumerate(texts)), "id int, text string")
    result = open_model(tmp_path, broadcast_limit).transform(dataset)
    *actual, null_document_vector = collect_vectors(result)
    expected = Embeddings.load(tmp_path).embed(texts[:-1], count_unknown=True)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert null_document_vector is None


@WITH_BROADCAST_AND_JOINS
def test_transform_counts_phrase_as_one_token(spark, tmp_path, broadcast_limit):
    write_model(tmp_path, WORDS, VECTORS, phrases=[(0, "new", "york")])
    documents = [["", "new", "york", None], ["new"], ["york"], None, []]
    dataset = spark.createDataFrame(list(enumerate(documents)), "id int, text array<string>")
    actual = collect_vectors(open_model(tmp_path, broadcast_limit).transform(dataset))
    assert actual.pop(3) is None
    expected = [VECTORS[5] / 3, VECTORS[3], VECTORS[4], np.zeros(6)]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@WITH_BROADCAST_AND_JOINS
@pytest.mark.parametrize("name", ["a.b", "a`b c"])
def test_output_column_name_is_literal(spark, model_directory, mllib_model, broadcast_limit, name):
    dataset = spark.sql("select array('cat') text, 1 `x.y`")
    actual = open_model(model_directory, broadcast_limit).setOutputCol(name).transform(dataset)
    assert actual.columns == ["text", "x.y", name]
    assert actual.schema[2].metadata == mllib_model.transform(dataset).schema[2].metadata


def test_transform_result_is_input_for_mllib_stages(spark, model_directory):
    result = open_model(model_directory, None).transform(spark.sql("select array('cat') text"))
    assembler = feature.VectorAssembler(inputCols=["vector", "vector"], outputCol="features")
    np.testing.assert_array_equal(assembler.transform(result).first().features, [*VECTORS[1]] * 2)


def test_models_with_equal_fingerprints_keep_their_own_vectors(spark, tmp_path):
    dataset = spark.sql("select array('a') text")
    for index, vectors in enumerate(np.float32([[[1, 2]], [[2, 1]]])):
        model = open_model(write_model(tmp_path / str(index), ["a"], vectors), None)
        np.testing.assert_array_equal(model.transform(dataset).first().vector, vectors[0])


def test_repr_matches_mllib(model_directory, mllib_model):
    model = open_model(model_directory, None)
    assert repr(model) == repr(mllib_model).replace(mllib_model.uid, model.uid)


@WITH_BROADCAST_AND_JOINS
def test_find_synonyms_omits_untrained_words(tmp_path, broadcast_limit):
    vectors = np.float32([[1, 0], [0, 0], [-1, 1], [0, 0], [-1, 0]])
    model = open_model(write_model(tmp_path, list("abcde"), vectors), broadcast_limit)
    assert [word for word, _ in model.findSynonymsArray("a", 2)] == ["c", "e"]
    assert [word for word, _ in model.findSynonymsArray([1.0, 0.0], 9)] == ["a", "c", "e"]
    with pytest.raises(KeyError, match="no trained vector"):
        model.findSynonymsArray("b", 2)


@pytest.mark.parametrize("name", ["vector", "VECTOR"])
def test_transform_rejects_existing_output_column(spark, model_directory, name):
    with pytest.raises(InputError, match="already exists"):
        open_model(model_directory, 0).transform(spark.sql(f"select 'a' text, 1 {name}"))


def test_transform_neither_loads_nor_broadcasts_large_model(spark, model_directory, monkeypatch):
    # More cores than shards, as on a cluster, so that shards are replicated.
    monkeypatch.setattr(joins, "query_default_parallelism", lambda _: 9)
    model = open_model(model_directory, 0)
    result = model.transform(spark.createDataFrame([([7, 8],)], "text array<long>"))
    np.testing.assert_allclose(result.collect()[0].vector, VECTORS[7] / 2)
    assert "Broadcast" not in result._jdf.queryExecution().executedPlan().toString()
    assert {"embeddings", "shared_embedder"}.isdisjoint(vars(model._store))


def test_joins_count_repeated_documents_once_across_batches(spark, model_directory, monkeypatch):
    monkeypatch.setattr(joins, "query_default_parallelism", lambda _: 17)
    generator = random.Random(0)
    documents = generator.choices([generator.choices(WORDS, k=k) for k in range(1, 20)], k=100)
    dataset = spark.createDataFrame(list(enumerate(documents)), "id int, text array<string>")
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "7")
    try:
        actual = collect_vectors(open_model(model_directory, 0).transform(dataset))
    finally:
        spark.conf.unset("spark.sql.execution.arrow.maxRecordsPerBatch")
    expected = [VECTORS[list(map(WORDS.index, words))].mean(axis=0) for words in documents]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@WITH_BROADCAST_AND_JOINS
def test_transform_rejects_executor_with_other_version(
    spark, model_directory, broadcast_limit, monkeypatch
):
    monkeypatch.setattr(executor_environment, "compute_source_digest", lambda: "another digest")
    result = open_model(model_directory, broadcast_limit).transform(spark.sql("select 'cat' text"))
    with pytest.raises(PythonException, match=r"another version of .* set spark\.pyspark\.python"):
        result.collect()


def test_large_model_rejects_save_over_its_source(tmp_path):
    model = open_model(write_model(tmp_path / "out", WORDS, VECTORS), 0)
    with pytest.raises(InputError, match="save it to another path"):
        model.write().overwrite().save(str(tmp_path))


def test_large_model_detects_retraining(tmp_path):
    model = open_model(write_model(tmp_path, WORDS, VECTORS), 0)
    write_model(tmp_path, WORDS, VECTORS + 1)
    with pytest.raises(InputError, match="retrained while in use"):
        model.findSynonymsArray("cat", 1)


def test_pipeline_with_large_model_can_overwrite_its_source(model_directory, tmp_path):
    path = str(tmp_path / "saved")
    PipelineModel([open_model(model_directory, 0)]).save(path)
    loaded = PipelineModel.load(path)
    loaded.write().overwrite().save(path)
    expected = Embeddings.load(model_directory).most_similar("cat", topn=1)[0][0]
    for pipeline in (loaded, PipelineModel.load(path)):
        assert pipeline.stages[0].findSynonymsArray("cat", 1)[0][0] == expected


def test_load_opens_model_saved_in_format_1():
    model = Word2VecModel.load(str(FORMAT_1_MODEL))
    assert (model.getInputCol(), model.getVectorSize(), model.getMaxIter()) == ("words", 8, 10)
    stored_rows = pq.read_table(FORMAT_1_MODEL / "embeddings").to_pylist()
    expected = {row["word"]: row["vector"] for row in stored_rows}
    assert {row.word: list(row.vector) for row in model.getVectors().collect()} == expected


@pytest.mark.parametrize("cls", [Word2Vec, Word2VecModel])
def test_class_has_every_public_attribute_of_mllib(cls):
    mllib_class = getattr(feature, cls.__name__)
    public_names = {name for name in dir(mllib_class) if not name.startswith("_")}
    assert public_names - set(dir(cls)) == set()


@pytest.mark.parametrize("cls", [Word2Vec, Word2VecModel])
def test_class_has_module_name_of_saved_metadata(cls):
    assert cls.__module__ == "skipstream.pipeline.ml"


def test_word2vec_defaults_match_mllib_except_documented_differences():
    estimator, mllib_estimator = Word2Vec(), feature.Word2Vec()
    expected = get_defaults(mllib_estimator)
    # The default output column is prefixed with the instance's uid.
    expected["outputCol"] = expected["outputCol"].replace(mllib_estimator.uid, estimator.uid)
    expected.update(seed=0, stepSize=None, settings={}, broadcastLimit=256 << 20)
    assert get_defaults(estimator) == expected


@pytest.mark.parametrize("method_name", ["__init__", "setParams"])
def test_word2vec_signature_lists_every_param_and_default(method_name):
    estimator = Word2Vec()
    expected = dict.fromkeys(param.name for param in estimator.params) | get_defaults(estimator)
    expected.update(outputCol=None, settings=None)  # None selects the default
    keywords = inspect.signature(getattr(estimator, method_name)).parameters
    assert {name: keyword.default for name, keyword in keywords.items()} == expected


def test_set_params_leaves_omitted_params_unchanged():
    estimator = Word2Vec(vectorSize=8, maxIter=3).setParams(minCount=2, maxIter=None)
    values = estimator.getVectorSize(), estimator.getMaxIter(), estimator.getMinCount()
    assert values == (8, 3, 2)
    assert not estimator.isSet("windowSize")


def test_word2vec_rejects_unknown_keyword_and_setting():
    with pytest.raises(TypeError, match="vectorsize"):
        Word2Vec(vectorsize=3)
    with pytest.raises(InputError, match=r"nearest is train\.negatives"):
        Word2Vec(settings={"train.negative": 3})


def test_fit_rejects_setting_that_has_a_param(spark):
    with pytest.raises(InputError, match="vectorSize"):
        Word2Vec(settings={"dim": 3}, inputCol="id").fit(spark.range(1))


def test_fit_rejects_unsupported_column_type(spark):
    with pytest.raises(InputError, match="column id has type bigint"):
        Word2Vec(inputCol="id").fit(spark.range(1))


def test_pipeline_fits_saves_and_loads(spark, tmp_path):
    rng = np.random.default_rng(0)
    topics = [[f"{topic}{i}" for i in range(8)] for topic in "abcd"]
    lines = [(i, " ".join(rng.choice(topics[i % 4], 12))) for i in range(1200)]
    dataset = spark.createDataFrame(lines, "id int, line string")
    estimator = Word2Vec(vectorSize=12, minCount=0, seed=-1, inputCol="text", outputCol="vector")
    stages = [feature.Tokenizer(inputCol="line", outputCol="text"), estimator.setMaxIter(5)]
    Pipeline(stages=stages).save(str(tmp_path / "unfitted"))
    fitted = Pipeline.load(str(tmp_path / "unfitted")).fit(dataset)
    assert {word for word, _ in fitted.stages[1].findSynonymsArray("c0", 7)} == set(topics[2][1:])

    path, sample = str(tmp_path / "fitted 100%"), dataset.where("id < 5")
    fitted.save(path)
    loaded = PipelineModel.load(path)
    loaded.write().overwrite().save(path)  # Spark deletes the directory first
    loaded = PipelineModel.load(path)
    assert loaded.stages[1].getVectorSize() == 12
    assert loaded.stages[1].uid == estimator.uid
    np.testing.assert_array_equal(
        collect_vectors(loaded.transform(sample)), collect_vectors(fitted.transform(sample))
    )
    with pytest.raises(InputError, match="already exists"):
        loaded.stages[1].save(path)
