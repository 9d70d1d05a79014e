import numpy as np
import pytest

import hybridnet as hn
from tests.net.definitions import classifier, definition

X = np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32)


@pytest.fixture
def weights(tmp_path):
    path = tmp_path / "small.caffemodel"
    hn.Net(definition(classifier()), hn.TEST).save(path)
    return path


def net_with(weights, phase=hn.TEST, **changes):
    return hn.Net(definition(classifier(**changes)), phase, weights=weights)


def test_both_orders_of_arguments_load_the_saved_weights(tmp_path):
    model, weights = tmp_path / "deploy.prototxt", tmp_path / "saved.caffemodel"
    model.write_text(classifier())
    source = hn.Net(model, hn.TEST)
    source.save(weights)
    for net in (hn.Net(str(model), str(weights), hn.TEST), hn.Net(model, hn.TEST, weights=weights)):
        np.testing.assert_array_equal(net.run(X)["prob"], source.run(X)["prob"])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.caffemodel"):
        net_with(tmp_path / "gone.caffemodel")


def test_no_truncation_of_the_file_lets_the_net_run(weights):
    content = weights.read_bytes()
    last_needed = content.rindex(b"\x3a\x03\x0a\x01\x04") + 5  # The shape of the last bias.
    alike = range(last_needed - 3400, last_needed - 100)  # All these cut the same array.
    for length in {*range(last_needed)} - {*alike} | {*alike[::97]}:
        weights.write_bytes(content[:length])
        with pytest.raises(hn.ModelError, match=r"small\.caffemodel"):
            net_with(weights).forward(data=X)


def test_a_mismatch_names_the_file_the_layer_and_both_shapes(weights):
    with pytest.raises(hn.ModelError, match=r"small.caffemodel.*'fc'.*\(4, 216\).*\(5, 216\)"):
        net_with(weights, outputs=5)


def test_a_refused_file_changes_nothing(weights, tmp_path):
    net, other = net_with(weights), tmp_path / "other.caffemodel"
    before = net.run(X)["prob"]
    hn.Net(definition(classifier(outputs=5)), hn.TEST).save(other)
    with pytest.raises(hn.ModelError):
        net.copy_from(other)
    np.testing.assert_array_equal(net.run(X)["prob"], before)


def test_a_net_whose_only_file_was_refused_does_not_run(weights):
    net = hn.Net(definition(classifier(outputs=5)), hn.TEST)
    with pytest.raises(hn.ModelError):
        net.copy_from(weights)
    with pytest.raises(hn.ModelError, match="no weights to layers 'conv', 'fc'"):
        net.forward()


def test_a_file_that_matches_no_layer_is_refused(weights):
    renamed = classifier(last="other").replace('name: "conv"', 'name: "first"')
    with pytest.raises(hn.ModelError, match=r"no layer of the net.*'conv', 'fc'.*'first', 'other'"):
        hn.Net(definition(renamed), hn.TEST, weights=weights)


def test_a_layer_left_without_weights_runs_only_once_the_script_has_written_them(weights):
    net = net_with(weights, last="fc2")
    assert net.run(X, ["conv"])["conv"].any()
    assert net.params["fc2"][0].data.shape == (4, 216)  # Looking is not writing.
    net.params["fc2"][1].data[...] = 1  # Nor is a bias enough.
    with pytest.warns(UserWarning, match="fc2"):
        net.save(weights.with_name("saved.caffemodel"))
    for run in (net.forward, lambda: net.run(X)):
        with pytest.raises(hn.ModelError, match=r"no weights to layer 'fc2'.*Did you mean 'fc'"):
            run()
    net.params["fc2"][0].data[...] = 0
    np.testing.assert_allclose(net.forward(data=X)["prob"], 0.25)


def test_training_may_start_a_new_layer_from_its_filler(weights):
    assert net_with(weights, hn.TRAIN, last="fc2").forward(data=X)["prob"].std() > 0


def test_layers_of_one_name_are_matched_in_order(tmp_path):
    twins = definition(classifier(last="conv"))
    source = hn.Net(twins, hn.TEST)
    source.save(tmp_path / "twins.caffemodel")
    net = hn.Net(twins, hn.TEST, weights=tmp_path / "twins.caffemodel")
    np.testing.assert_array_equal(net.run(X)["prob"], source.run(X)["prob"])
    with pytest.raises(hn.ModelError, match=r"2 layer\(s\) named 'conv'"):
        net_with(tmp_path / "twins.caffemodel")


def test_a_seed_fixes_the_initial_weights():
    def initial(seed):
        hn.set_random_seed(seed)
        return net_with(None).params["conv"][0].get()

    np.testing.assert_array_equal(initial(1), initial(1))
    assert (initial(1) != initial(2)).all()
