import numpy as np
import pytest
from PIL import Image

from lizardseg.imagery.camera import photo_gsd_m, read_pose, time_taken
from tests.flights import FOCAL_PX, save_photo

RGB = np.zeros((600, 800, 3), np.uint8)


@pytest.mark.parametrize(("lon", "lat"), [(-70.65, -33.45), (14.123456, 52.654321)])
def test_a_dji_photo_gives_its_pose(tmp_path, lon, lat):
    pose = read_pose(save_photo(tmp_path / "a.JPG", RGB, lon, lat, GimbalYawDegree="-131.30"))
    assert (pose.lon, pose.lat) == pytest.approx((lon, lat), abs=1e-8)
    assert (pose.height_m, pose.yaw_deg, pose.pitch_deg) == (30, -131.3, -90)
    assert pose.gsd_m == pytest.approx(30 / FOCAL_PX)


def test_tags_that_an_editor_rewrote_as_elements_are_read(tmp_path):
    xmp = '<a xmlns:d="http://www.dji.com/drone-dji/1.0/"><d:RelativeAltitude>+12.5</d:RelativeAltitude></a>'
    assert read_pose(save_photo(tmp_path / "a.jpg", RGB, xmp=xmp)).height_m == 12.5


def test_a_wide_crop_keeps_the_focal_length(tmp_path):
    assert read_pose(save_photo(tmp_path / "a.jpg", RGB[:450])).focal_px == pytest.approx(FOCAL_PX)


def test_the_focal_length_can_come_from_the_sensor_of_a_shrunk_photo(tmp_path):
    lens = {0x920A: 8.0, 0xA20E: 4000.0, 0xA210: 3, 0xA002: 4000, 0xA003: 3000}
    assert read_pose(save_photo(tmp_path / "a.jpg", RGB, lens=lens)).focal_px == pytest.approx(640)


@pytest.mark.parametrize(
    "tags",
    [{"RelativeAltitude": value} for value in (None, "", "nan", "-3.0", "+0.00", "high")]
    + [{"xmp": "<broken"}, {"lens": {0xA405: 0}}],
)
def test_a_bad_height_or_lens_leaves_the_position_without_a_resolution(tmp_path, tags):
    pose = read_pose(save_photo(tmp_path / "a.jpg", RGB, **tags))
    assert pose.lat == pytest.approx(-33.45)
    assert pose.gsd_m is None


@pytest.mark.parametrize(
    "tags", [{"gps": {2: None}}, {"gps": {1: None}}, {"gps": {3: "?"}}, {"lat": 95}, {"lon": 0, "lat": 0}]
)
def test_a_bad_position_is_no_position(tmp_path, tags):
    assert read_pose(save_photo(tmp_path / "a.jpg", RGB, **tags)) is None


def test_other_files_have_no_position(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "plain.jpg")
    (tmp_path / "empty.jpg").touch()
    assert [read_pose(tmp_path / name) for name in ("plain.jpg", "empty.jpg", "missing.jpg")] == [None] * 3


def test_a_damaged_header_never_raises(tmp_path):
    path, rng = save_photo(tmp_path / "a.jpg", RGB), np.random.default_rng(0)
    clean = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(500):
        damaged = clean.copy()
        damaged[rng.integers(0, 500, 3)] = rng.integers(0, 256, 3)
        path.write_bytes(damaged.tobytes())
        pose = read_pose(path)
        assert pose is None or (abs(pose.lat) < 90 and abs(pose.lon) <= 180 and (pose.gsd_m or 1) > 0)
        assert (photo_gsd_m(path) or 1) > 0
        assert time_taken(path) is None


@pytest.mark.parametrize(
    ("tags", "times"),
    [
        ({"lon": 0, "lat": 0}, 1),
        ({"lens": {0xA405: 24, 0xA002: 4000, 0xA003: 3000}}, 1),
        ({"lens": {0xA405: 24, 0xA404: 2.0}}, 0.5),
        ({"lens": {0xA405: 48, 0xA404: 2.0, 0x920A: 4.3}}, 0.5),
        ({"GimbalPitchDegree": "-45"}, None),
        ({"lens": {0xA405: 24, 0xA002: 4000, 0xA003: 2250}}, None),
        ({"CalibratedOpticalCenterX": "2736", "CalibratedOpticalCenterY": "1824"}, None),
    ],
)
def test_a_resolution_needs_no_position_but_a_whole_photo_taken_from_above(tmp_path, tags, times):
    expected = times and pytest.approx(times * 30 / FOCAL_PX)
    assert photo_gsd_m(save_photo(tmp_path / "a.jpg", RGB, **tags)) == expected


NAMESPACES = (
    'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:drone="urn:autel" '
    'xmlns:Camera="http://pix4d.com/camera/1.0/" xmlns:parrot="http://www.parrot.com/drone-parrot/1.0/" '
    'xmlns:fly="http://ns.sensefly.com/sensefly/1.0/" xmlns:FlyCamera="http://ns.sensefly.com/Camera/1.0/" '
    'xmlns:skydio="https://www.skydio.com/drone-skydio/1.0/"'
)
SKYDIO = '><skydio:VehicleOrientationNED skydio:Pitch="3" skydio:Yaw="9"/><skydio:CameraPositionNED skydio:Z="-42.5"/>'
MAKERS = {
    "Autel": 'drone:RelativeAltitude="+42.5" drone:GimbalPitchDegree="-85" drone:GimbalYawDegree="70">',
    "earlier Autel": 'Camera:AboveGroundAltitude="42500/1000" Camera:Pitch="5" Camera:Yaw="70" Camera:Roll="4">',
    "Parrot": "><Camera:AboveGroundAltitude>85/2</Camera:AboveGroundAltitude><parrot:CameraPitchDegree>-85"
    "</parrot:CameraPitchDegree><parrot:CameraYawDegree>70</parrot:CameraYawDegree>",
    "senseFly": 'fly:Height="42.5" FlyCamera:Pitch="5" FlyCamera:Yaw="70">',
    "Skydio": SKYDIO + '<skydio:CameraOrientationNED skydio:Pitch="-85" skydio:Yaw="70"/>',
    "later Skydio": SKYDIO + '<skydio:CameraOrientationNED rdf:parseType="Resource"><skydio:Pitch>-85</skydio:Pitch>'
    "<skydio:Yaw>70</skydio:Yaw></skydio:CameraOrientationNED>",
}


@pytest.mark.parametrize("maker", MAKERS)
def test_other_makers_give_their_height_and_angles(tmp_path, maker):
    xmp = f"<rdf:Description {NAMESPACES} {MAKERS[maker]}</rdf:Description>"
    pose = read_pose(save_photo(tmp_path / "a.jpg", RGB, xmp=xmp))
    assert (pose.height_m, pose.pitch_deg, pose.yaw_deg, pose.roll_deg) == (42.5, -85, 70, 0)


def test_a_gimbal_that_records_only_zeros_says_nothing(tmp_path):
    pose = read_pose(save_photo(tmp_path / "a.jpg", RGB, GimbalPitchDegree="+0.00", FlightYawDegree="+12.0"))
    assert (pose.pitch_deg, pose.yaw_deg) == (None, 12)


def test_a_missing_hemisphere_is_made_good_from_the_xmp(tmp_path):
    pose = read_pose(save_photo(tmp_path / "a.jpg", RGB, gps={1: None}, GpsLatitude="-33.4", GpsLongtitude="-70.6"))
    assert (pose.lon, pose.lat) == (-70.6, -33.4)


def test_a_crop_whose_editor_rewrote_its_size_has_no_resolution(tmp_path):
    lens = {0xA405: 24, 0xA002: 600, 0xA003: 600}
    assert photo_gsd_m(save_photo(tmp_path / "a.jpg", RGB[:, :600], lens=lens)) is None
    assert photo_gsd_m(save_photo(tmp_path / "a.jpg", RGB, HasCrop="True")) is None
