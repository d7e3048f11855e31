"""Constructed people, and a writer for each layout."""

import json
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import yaml
from scipy.io import savemat

from noisepose.images import write_pixels


def invent(count=4, seed=0, prefix="f"):
    """Raw, 1-based labels with two people to a frame."""
    random = np.random.default_rng(seed)
    labelled = random.random((count, 16)) < random.uniform(0.05, 1, (count, 1))
    labelled[:, 9] = True
    return SimpleNamespace(
        names=[f"{prefix}{number // 2}.png" for number in range(count)],
        joints=random.uniform(-5, 60, (count, 16, 2)).round(2),
        labelled=labelled,
        visible=labelled & (random.random((count, 16)) < 0.7),
        centre=random.uniform(10, 50, (count, 2)).round(),
        scale=random.uniform(0.1, 0.4, count),
    )


def write_json(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(records))
    return path


def hrnet_records(raw):
    joints = np.where(raw.labelled[..., None], raw.joints, -1)
    return [
        {
            "image": name,
            "joints": joints[row].tolist(),
            "joints_vis": raw.labelled[row].astype(int).tolist(),
            "center": raw.centre[row].tolist(),
            "scale": raw.scale[row],
        }
        for row, name in enumerate(raw.names)
    ]


def bearpaw_records(raw):
    joints = np.dstack([raw.joints * raw.labelled[..., None], raw.visible])
    return [
        {
            "img_paths": name,
            "img_width": 64.0,
            "img_height": 64.0,
            "joint_self": joints[row].tolist(),
            "objpos": raw.centre[row].tolist(),
            "scale_provided": raw.scale[row],
            "isValidation": float(row >= 2),
        }
        for row, name in enumerate(raw.names)
    ]


def write_newell(path, raw, **changes):
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {
        "imgname": np.array([name.encode() for name in raw.names]),
        "part": raw.joints * raw.labelled[..., None],
        "visible": raw.visible.astype(float),
        "center": raw.centre + np.outer(raw.scale, [0, 15]),
        "scale": 1.25 * raw.scale,
        "normalize": 25 * raw.scale,
    }
    with h5py.File(path, "w") as file:
        file.update({key: value for key, value in (columns | changes).items() if value is not None})
    return path


def structs(records):
    """A 1 x N array of MATLAB structs, whose absent fields are empty."""
    fields = dict.fromkeys(field for record in records for field in record)
    array = np.empty((1, len(records)), [(field, object) for field in fields])
    for index, record in enumerate(records):
        array[0, index] = tuple(record.get(field, np.zeros((0, 0))) for field in fields)
    return array


def official_person(raw, row):
    points = [
        {"id": np.uint8(joint), "x": raw.joints[row, joint, 0], "y": raw.joints[row, joint, 1]}
        | ({"is_visible": "1"} if raw.visible[row, joint] else {})
        for joint in np.flatnonzero(raw.labelled[row])[::-1]
    ]
    return {
        **{"x1": 0, "y1": 0, "x2": 25 * raw.scale[row], "y2": 100 / 3 * raw.scale[row]},
        "scale": raw.scale[row],
        "objpos": dict(zip("xy", raw.centre[row], strict=True)),
        "annopoints": {"point": structs(points)},
    }


def write_official(path, raw, extra=()):
    frames = {}
    for row, name in enumerate(raw.names):
        frames.setdefault(name, []).append(official_person(raw, row))
    entries = [{"image": {"name": name}, "annorect": structs(frames[name])} for name in frames]
    path.parent.mkdir(parents=True, exist_ok=True)
    release = {"annolist": structs([*entries, *extra]), "img_train": np.ones(len(entries))}
    savemat(path, {"RELEASE": release}, do_compression=True)
    return path


WRITERS = {
    "hrnet": lambda folder, raw: write_json(folder / "train.json", hrnet_records(raw)),
    "bearpaw": lambda folder, raw: write_json(
        folder / "mpii_annotations.json", bearpaw_records(raw)
    ),
    "newell": lambda folder, raw: write_newell(folder / "train.h5", raw),
    "official": lambda folder, raw: write_official(folder / "mpii_human_pose_v1_u12_1.mat", raw),
}


JOINTS = ("Head", "Left Hand", "Right Hand")


def invent_coco(frames=4, seed=0, prefix="f", joints=JOINTS):
    """COCO's content. The first frame has a person and a crowd, and the last has nobody."""
    random = np.random.default_rng(seed)
    images, annotations = [], []
    for number in range(frames):
        size = random.integers(40, 80, 2)
        name = f"{prefix}{number}.png"
        images.append({"id": number, "file_name": name, "width": int(size[0])})
        images[-1]["height"] = int(size[1])
        for _ in range(random.integers(2 if number == 0 else 1, 4) if number < frames - 1 else 0):
            corner, extent = (random.uniform(0.1, 0.45, (2, 2)) * size).round(2)
            flag = random.integers(0, 3, len(joints))
            flag[0] = 2
            flag *= len(annotations) != 1
            points = (corner + random.random((len(joints), 2)) * extent).round(2)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": 1,
                    "iscrowd": int(len(annotations) == 1),
                    "bbox": [*corner.tolist(), *extent.tolist()],
                    "area": float(extent.prod()),
                    "keypoints": np.c_[points * (flag > 0)[:, None], flag].ravel().tolist(),
                }
            )
    category = {"id": 1, "name": "person", "keypoints": list(joints), "skeleton": [[1, 2]]}
    return {"images": images, "annotations": annotations, "categories": [category]}


def write_coco(folder, content, labels="annotations/person_keypoints_val.json", frames="val"):
    for image in content["images"]:
        pixels = np.full((image["height"], image["width"], 3), 128, np.uint8)
        write_pixels(folder / frames / image["file_name"], pixels)
    return write_json(folder / labels, content)


def coco_to_yolo(source, target, nesting="{kind}/{part}"):
    """Copy a set in COCO's own layout as YOLO's. A crowd becomes someone without joints."""
    config = {"names": {0: "person"}}
    for path in sorted(source.glob("annotations/person_keypoints_*.json")):
        content, subset = json.loads(path.read_text()), path.stem.split("_")[-1]
        part = "val" if subset.startswith("val") else "train"
        images, labels = (target / nesting.format(kind=k, part=part) for k in ("images", "labels"))
        images.mkdir(parents=True)
        labels.mkdir(parents=True, exist_ok=True)
        for image in content["images"]:
            shutil.copyfile(source / subset / image["file_name"], images / image["file_name"])
            size, lines = np.array([image["width"], image["height"]]), []
            for each in content["annotations"]:
                if each["image_id"] == image["id"]:
                    corner, extent = np.reshape(each["bbox"], (2, 2)) / size
                    points = np.reshape(each["keypoints"], (-1, 3)) / [*size, 1]
                    values = [*(corner + extent / 2), *extent, *points.ravel()]
                    lines.append("0 " + " ".join(f"{value:.6f}" for value in values) + "\n")
            if lines:
                (labels / image["file_name"]).with_suffix(".txt").write_text("".join(lines))
        names = content["categories"][-1]["keypoints"]
        config[part] = images.relative_to(target).as_posix()
        config |= {"kpt_shape": [len(names), 3], "kpt_names": {0: names}}
    (target / "data.yaml").write_text(yaml.safe_dump(config))
    return target
