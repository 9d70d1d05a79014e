import gc
import io
import json
import multiprocessing
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest
from PIL import ExifTags, Image

import hybridnet as hn
from hybridnet.formats import schema
from hybridnet.formats.database import Database
from hybridnet.formats.images import decode_image, decode_like_caffe
from tests.data.data_sets import COUNT, PIXELS, batches, net_of, source, write_database

KINDS = ["Data", "ImageData", "HDF5Data"]
JITTER = "crop_size: 5 mirror: true"
RANDOM_SOURCES = {
    "Data": source("Data", "rand_skip: 5", JITTER),
    "ImageData": source("ImageData", "shuffle: true rand_skip: 5", JITTER),
    "HDF5Data": source("HDF5Data", "shuffle: true"),
}
MEMORY = """layer { name: "feed" type: "MemoryData" top: "data" top: "label" %s
                    memory_data_param { batch_size: 2 channels: 3 height: %d width: %d } }"""


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("batch", [3, 10])
def test_batches_wrap_round(kind, batch):
    data, labels = batches(net_of(source(kind, batch=batch)), 5)
    assert labels.tolist() == [i % COUNT for i in range(5 * batch)]
    np.testing.assert_array_equal(data, PIXELS[labels.astype(int)])


@pytest.mark.parametrize("kind", ["ImageData", "HDF5Data"])
def test_each_epoch_is_shuffled_anew(kind):
    hn.set_random_seed(0)
    data, labels = batches(net_of(source(kind, "shuffle: true")), 2 * COUNT)
    epochs = labels.reshape(-1, COUNT).tolist()
    assert all(sorted(epoch) == list(range(COUNT)) for epoch in epochs)
    assert len(set(map(tuple, epochs))) > 3
    np.testing.assert_array_equal(data, PIXELS[labels.astype(int)])


@pytest.mark.parametrize("kind", ["Data", "ImageData"])
def test_rand_skip_moves_the_start(kind):
    hn.set_random_seed(0)
    starts = {net_of(source(kind, "rand_skip: 3")).forward()["label"][0] for _ in range(20)}
    assert starts == {0, 1, 2}


def test_training_takes_every_crop_and_mirror_with_the_mean_aligned():
    hn.set_random_seed(0)
    np.save("mean.npy", PIXELS[1])
    net = net_of(source("Data", "", f'{JITTER} mean_file: "mean.npy" scale: 0.5', batch=COUNT))
    whole = (PIXELS[0].astype(np.float32) - PIXELS[1]) / 2
    crops = [whole[:, y : y + 5, x : x + 5] for y in range(2) for x in range(4)]
    expected = {view.tobytes() for crop in crops for view in (crop, crop[..., ::-1])}
    assert {x.tobytes() for x in batches(net, 150)[0][::COUNT]} == expected


@pytest.mark.parametrize("kind", KINDS)
def test_progress_carries_the_batches_over_to_another_net(kind):
    first, second = net_of(RANDOM_SOURCES[kind]), net_of(RANDOM_SOURCES[kind])
    batches(first, 4), batches(second, 9)
    second.layers[0].progress = json.loads(json.dumps(first.layers[0].progress))
    np.testing.assert_equal(batches(second, 6), batches(first, 6))


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_decides_the_batches(kind):
    def labels(seed):
        hn.set_random_seed(seed)
        return batches(net_of(RANDOM_SOURCES[kind]), 6)[0].tobytes()

    assert labels(1) == labels(1) != labels(2)


@pytest.mark.parametrize("kind", KINDS)
def test_the_thread_ends_with_its_net(kind):
    before = set(threading.enumerate())
    net = net_of(source(kind))
    net.forward()
    (thread,) = set(threading.enumerate()) - before
    del net
    gc.collect()
    thread.join(10)
    assert not thread.is_alive()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", ["Data", "ImageData"])
def test_a_forked_child_reads_on(kind):
    net = net_of(source(kind))
    net.forward()
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(batches(net, 7)[1].tolist()), daemon=True)
    child.start()
    assert answers.get(timeout=30) == batches(net, 7)[1].tolist()
    child.join()


def test_files_are_found_from_where_the_net_was_built():
    np.save("mean.npy", PIXELS[0])
    net = net_of(source("Data", "", 'mean_file: "mean.npy"'))
    os.chdir("in")
    assert not net.forward()["data"][0].any()


def test_a_damaged_photo_fails_its_own_batch_only():
    Path("in/photo 4.png").write_bytes(Path("in/photo 4.png").read_bytes()[:60])
    net = net_of(source("ImageData"))
    net.forward()
    with pytest.raises(hn.ImageError, match=r"'feed'.*list\.txt:5: in/photo 4\.png"):
        net.forward()
    assert net.forward()["label"].tolist() == [6, 0, 1]


def test_a_list_as_people_type_it():
    Path("list.txt").write_bytes(b"\xef\xbb\xbfphoto 2.png\t2 \r\n\r\nphoto 0.png   0.0\r\n\r\n")
    data, labels = batches(net_of(source("ImageData").replace("in/", "in")), 1)
    assert labels.tolist() == [2, 0, 2]
    np.testing.assert_array_equal(data, PIXELS[[2, 0, 2]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gone.png 1", "there is no image 'in/gone.png'"),
        ("photo 1.png cat", "the label 'cat' is not"),
        ("photo 1.png 0.5", "the label '0.5' is not"),
        ("photo 1.png", "it has no label"),
    ],
)
def test_a_bad_last_line_is_found_before_the_first_batch(line, message):
    Path("list.txt").write_text("photo 0.png 0\n" * 50 + line)
    net = net_of(source("ImageData", "new_height: 4 new_width: 4"))
    with pytest.raises(hn.HybridnetError, match=f"list.txt:51: {message}"):
        net.forward()


def test_a_list_without_labels_runs_but_does_not_train():
    Path("list.txt").write_text("photo 1.png\n")
    net = net_of(source("ImageData"))
    assert net.forward()["label"].tolist() == [0, 0, 0]
    with pytest.raises(hn.ModelError, match="no labels"):
        net.layers[0].preflight({"label": 2}, {})


def test_photos_may_differ_in_size_between_batches_only():
    Image.new("RGB", (3, 2)).save("in/photo 1.png")
    net = net_of(source("ImageData", batch=1))
    assert [net.forward()["data"].shape for _ in range(2)] == [(1, 3, 6, 8), (1, 3, 2, 3)]
    with pytest.raises(hn.ShapeError, match=r"list.txt:2 is \(3, 2, 3\), but .*list.txt:1"):
        net_of(source("ImageData")).forward()


@pytest.mark.parametrize(
    ("kind", "place"),
    [("Data", "db, record 006"), ("ImageData", "list.txt:7"), ("HDF5Data", "b c.h5, row 3")],
)
def test_preflight_names_a_label_out_of_range(kind, place):
    layer = net_of(source(kind)).layers[0]
    layer.preflight({"label": 7}, {})
    layer.preflight({"label": 6}, {"label": 6})
    with pytest.raises(hn.ModelError, match=f"{place}: the label 6 .* from 0 to 5"):
        layer.preflight({"label": 6}, {})
    assert layer.progress["batches"] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (source("Data", "", "crop_size: 7"), "record 000 .* too small for a crop_size of 7"),
        (source("Data", "", "mean_value: [1, 2]"), r"a mean of \(2, 1, 1\)"),
        (source("Data", "", 'mean_value: 1 mean_file: "m"'), "not both"),
        (source("Data", "", "force_color: true force_gray: true"), "both colour and grey"),
        (source("Data", "", "crop_size: 2").replace("backend: LMDB", ""), "LevelDB is not"),
        (source("Data", batch=0), "batch_size"),
        (source("HDF5Data", "", "scale: 2"), "no transform_param"),
        (source("HDF5Data").replace('"label"', '"labels"'), "a.h5: .* Did you mean 'label'"),
        (source("HDF5Data").replace("h5.txt", "a.h5"), "a text file that lists"),
        (source("HDF5Data").replace("h5.txt", "list.txt"), "list.txt:1: there is no file"),
        ('layer { name: "feed" type: "WindowData" top: "data" }', "list them for ImageData"),
    ],
)
def test_a_definition_that_cannot_work_is_explained(text, message):
    with pytest.raises(hn.HybridnetError, match=f"'feed'.*{message}"):
        net_of(text).forward()


def test_a_record_that_is_no_image_is_named():
    shutil.rmtree("db")
    write_database("db", [hn.io.array_to_datum(PIXELS[0]), schema.BlobShape(dim=[1, 2])])
    with pytest.raises(hn.HybridnetError, match="db, record 001"):
        net_of(source("Data")).forward()


def test_a_database_cut_short_is_refused():
    os.truncate("db/data.mdb", Path("db/data.mdb").stat().st_size * 2 // 3)
    with pytest.raises(hn.ModelError, match="cut short"):
        net_of(source("Data")).forward()


def test_a_database_that_the_script_holds_open_is_explained():
    with lmdb.open("db"), pytest.raises(hn.ModelError, match=r"close\(\) it first"):
        net_of(source("Data")).forward()


def test_force_gray_leaves_raw_records_alone():
    assert net_of(source("Data", "", "force_gray: true crop_size: 2")).blobs["data"].channels == 3


def test_run_needs_no_database():
    shutil.rmtree("db")
    relu = 'layer { name: "r" type: "ReLU" bottom: "data" top: "r" }'
    net = net_of(source("Data", "", "crop_size: 4") + relu)
    np.testing.assert_array_equal(net.run(PIXELS)["r"], PIXELS)
    with pytest.raises(FileNotFoundError, match="db"):
        net.forward()


def test_hdf5_files_must_agree():
    with h5py.File("b c.h5", "w") as file:
        file["data"], file["label"] = PIXELS[:, :1], np.arange(COUNT)
    with pytest.raises(hn.ShapeError, match=r"b c\.h5 has rows of"):
        net_of(source("HDF5Data")).forward()


def test_hdf5_output_keeps_every_pass():
    shutil.copy("a.h5", "out.h5")  # From an earlier run.
    sink = """layer { name: "sink" type: "HDF5Output" bottom: "data" bottom: "label"
                      hdf5_output_param { file_name: "out.h5" } }"""
    net = net_of(source("Data") + sink)
    net.forward(), net.forward()
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["data"], PIXELS[:6])
        np.testing.assert_array_equal(file["label"], np.arange(6).reshape(6, 1, 1, 1))


def test_memory_data_transforms_images_but_not_arrays():
    net = net_of(MEMORY % ("transform_param { crop_size: 4 mean_value: 1 }", 4, 4), hn.TEST)
    net.layers[0].add_images(PIXELS[:2], [0, 1])
    centres = PIXELS[:2, :, 1:5, 2:6]
    np.testing.assert_array_equal(net.forward()["data"], centres - 1.0)
    with pytest.warns(UserWarning, match="ignores the transform_param"):
        net.set_input_arrays(centres, [0, 1])
    np.testing.assert_array_equal(net.forward()["data"], centres)


def test_memory_data_resumes_and_checks_its_labels():
    first, second = net_of(MEMORY % ("", 6, 8)), net_of(MEMORY % ("", 6, 8))
    first.set_input_arrays(PIXELS[:6], range(6))
    first.forward()
    second.layers[0].progress = first.layers[0].progress
    second.set_input_arrays(PIXELS[:6], range(6))
    assert second.forward()["label"].ravel().tolist() == [2, 3]
    with pytest.raises(hn.ModelError, match="sample 5: the label 5"):
        second.layers[0].preflight({"label": 5}, {})


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (17, 35), (64, 48)])
def test_smooth_jpegs_decode_alike_either_way(size):
    rows, columns = np.indices(size)
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    pixels = np.dstack([100 + rows, 200 - columns, 50 + rows + columns]).astype(np.uint8)
    Image.fromarray(pixels).save(file, "JPEG", quality=95, exif=exif)
    ours, pillows = (np.asarray(f(file, "x"), int) for f in (decode_like_caffe, decode_image))
    assert ours.shape == (size[1], size[0], 3)
    np.testing.assert_allclose(ours, pillows, atol=3)


def test_a_database_opens_while_another_thread_lets_go_of_it():
    def visit(_):
        return len(Database(Path("db")))

    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(visit, range(3000)))) == 1
