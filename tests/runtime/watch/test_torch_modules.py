"""Training loops on `torch.nn.Module`."""

import copy
import subprocess
import sys
import textwrap
from importlib.util import find_spec

import pytest
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import StandardScaler

import leakguard

pytestmark = pytest.mark.integration
TRAIN, TEST = slice(90), slice(90, None)


@pytest.fixture(autouse=True)
def import_torch():
    global torch
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)


def create_tensors(X, y):
    return torch.tensor(X, dtype=torch.float32), torch.tensor(y)


@pytest.fixture
def dataset(X, y):
    return torch.utils.data.TensorDataset(*create_tensors(X, y))


def create_network(width=8):
    return torch.nn.Sequential(torch.nn.Linear(width, 6), torch.nn.ReLU(), torch.nn.Linear(6, 2))


def create_loader(tensors, **options):
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*tensors), 16, **options)


def train_network(network, batches, epoch_count=2):
    optimizer, criterion = torch.optim.SGD(network.parameters(), 0.1), torch.nn.CrossEntropyLoss()
    correct_count = 0
    for _ in range(epoch_count):
        for inputs, labels in batches:
            outputs = network(inputs)
            correct_count += (outputs.argmax(1) == labels).sum().item()
            optimizer.zero_grad()
            criterion(outputs, labels).backward()
            optimizer.step()
    return network


def score_with_argmax(network, tensors):
    inputs, labels = tensors
    return (network(inputs).argmax(1) == labels).float().mean()


def score_with_max(network, tensors):
    correct_count = 0
    with torch.no_grad():
        for inputs, labels in create_loader(tensors):
            _, predicted = torch.max(network(inputs).data, 1)
            correct_count += (predicted == labels).sum().item()
    return correct_count


def score_with_view_as(network, tensors):
    correct_count = 0
    with torch.inference_mode():
        for inputs, labels in create_loader(tensors):
            predicted = network(inputs).argmax(dim=1, keepdim=True)
            correct_count += predicted.eq(labels.view_as(predicted)).sum().item()
    return correct_count


def score_with_loss(network, tensors):
    inputs, labels = tensors
    return torch.nn.functional.cross_entropy(network(inputs), labels).item()


def score_with_sklearn(network, tensors):
    with torch.no_grad():
        outputs = torch.cat([network(inputs) for inputs, _ in create_loader(tensors)])
    return accuracy_score(tensors[1], outputs.argmax(1))


@pytest.mark.parametrize(
    "score_network",
    [score_with_argmax, score_with_max, score_with_view_as, score_with_loss, score_with_sklearn],
)
@pytest.mark.parametrize(("rows", "codes"), [(TRAIN, []), (slice(None), ["LG301"])])
def test_scored_rows_are_compared_with_trained_rows(
    score_network, rows, codes, dataset, assert_findings
):
    with assert_findings(*codes):
        network = train_network(create_network(), create_loader(dataset[rows], shuffle=True))
        score_network(network, dataset[TEST])


@pytest.mark.parametrize(("row_count", "codes"), [(90, []), (120, ["LG301"])])
def test_randomly_drawn_batches(row_count, codes, dataset, assert_findings):
    with assert_findings(*codes):
        batches = [dataset[torch.randint(row_count, (32,))] for _ in range(40)]
        score_with_argmax(train_network(create_network(), batches, 1), dataset[TEST])


@pytest.mark.parametrize("width", [3, 6, 9])
@pytest.mark.parametrize("drop_last", [False, True])
def test_chance_duplicates_are_clean(width, drop_last, rng, assert_findings):
    X, y = create_tensors(rng.integers(2, size=(1000, width)), rng.integers(2, size=1000))
    with assert_findings():
        loader = create_loader((X[:900], y[:900]), shuffle=True, drop_last=drop_last)
        score_with_max(train_network(create_network(width), loader, 3), (X[900:], y[900:]))


def test_scores_of_each_epoch_are_clean(dataset, assert_findings):
    network = create_network()
    with assert_findings():
        score_with_loss(network, dataset[TEST])
        for _ in range(2):
            train_network(network, create_loader(dataset[TRAIN], shuffle=True), 1)
            for rows in TRAIN, TEST:
                score_with_max(network, dataset[rows])


def test_input_gradients_are_not_training(dataset, assert_findings):
    network, (inputs, labels) = create_network(), dataset[TEST]
    with assert_findings():
        for _ in range(2):
            train_network(network, [dataset[TRAIN]])
            leaf = inputs.clone().requires_grad_()
            torch.nn.functional.cross_entropy(network(leaf), labels).backward()
            score_with_argmax(network, dataset[TEST])


@pytest.mark.parametrize(("is_reset", "codes"), [(True, []), (False, ["LG301"])])
def test_module_reused_across_folds(is_reset, codes, dataset, assert_findings):
    network, halves = create_network(), (dataset[:60], dataset[60:])
    initial_state = copy.deepcopy(network.state_dict())
    with assert_findings(*codes):
        for train, test in halves, halves[::-1]:
            if is_reset:
                network.load_state_dict(initial_state)
            score_with_argmax(train_network(network, [train]), test)


def test_copy_keeps_history_up_to_copy(dataset, assert_findings):
    with assert_findings("LG301"):
        score_with_argmax(
            copy.deepcopy(train_network(create_network(), [dataset[:]])), dataset[TEST]
        )
    with assert_findings():
        network = train_network(create_network(), [dataset[TRAIN]])
        score_with_argmax(network, dataset[TEST])
        checkpoint = copy.deepcopy(network)
        train_network(network, [dataset[:]])
        score_with_argmax(checkpoint, dataset[TEST])


def test_reports_scaler_fitted_before_split(X, y, assert_findings):
    with assert_findings("LG201"):
        X, y = create_tensors(StandardScaler().fit_transform(X), y)
        network = train_network(create_network(), create_loader((X[TRAIN], y[TRAIN])))
        score_with_max(network, (X[TEST], y[TEST]))


def test_module_trained_outside_watch_is_unobserved(dataset):
    network = train_network(create_network(), [dataset[:]])
    with leakguard.watch(raises=False) as watched:
        score_with_argmax(network, dataset[TEST])
    assert ["training was not seen" in step.label for step in watched.outcome.unseen] == [True]


def test_compiled_module_is_watched(dataset, assert_findings):
    with assert_findings("LG301"):
        network = torch.compile(create_network(), backend="eager", fullgraph=True)
        score_with_argmax(train_network(network, [dataset[:]]), dataset[TEST])


def test_parameters_are_bit_identical_and_patch_is_removed(dataset, assert_findings):
    original_call = torch.nn.Module._call_impl
    plain = create_network()
    watched = copy.deepcopy(plain)
    train_network(plain, [dataset[TRAIN]])
    with assert_findings():
        score_with_argmax(train_network(watched, [dataset[TRAIN]]), dataset[TEST])
    assert all(map(torch.equal, plain.parameters(), watched.parameters(), strict=True))
    assert torch.nn.Module._call_impl is original_call


def test_libraries_imported_inside_watch_are_patched():
    if find_spec("keras") is None:
        pytest.skip("requires keras")
    source = """
        import os
        import leakguard

        os.environ["KERAS_BACKEND"] = "torch"
        with leakguard.watch():
            import keras, torch

            assert hasattr(torch.nn.Module._call_impl, "_leakguard_original")
            assert hasattr(keras.Model.evaluate, "_leakguard_original")
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(source)], check=True)
