// The pointer on the viewer: the wheel zooms, a click goes to the layer, and a drag pans unless the layer takes it.
const CLICK_SLACK_PX = 4;
const DOUBLE_CLICK_MS = 450;
const ZOOM_PER_WHEEL_PX = 0.003;
const PINCH_GAIN = 4; // A pinch on a touchpad arrives as small turns of the wheel, with Ctrl.
const LINE_PX = 30;

export function followGestures(viewer) {
  const { canvas } = viewer;
  let press; // { event, point, drag }
  let lastClick;

  function pointOf(event) {
    const { left, top } = canvas.getBoundingClientRect();
    return viewer.toImage(event.clientX - left, event.clientY - top);
  }

  const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  const pan = (held) => ({
    move: ({ x, y }) => viewer.lookAt(viewer.centre.x + held.x - x, viewer.centre.y + held.y - y),
  });

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    press = { event, point: pointOf(event) };
  };

  canvas.onpointermove = (event) => {
    if (press && !press.drag && apart(event, press.event) > CLICK_SLACK_PX) {
      press.drag = (press.event.button === 0 && viewer.layer.drag?.(press.point, press.event)) || pan(press.point);
    }
    press?.drag?.move(pointOf(event));
    canvas.style.cursor =
      press?.drag && !press.drag.end ? "grabbing" : (viewer.layer.cursor?.(pointOf(event)) ?? "grab");
  };

  canvas.onpointerup = (event) => {
    if (press?.drag) press.drag.end?.(pointOf(event));
    else if (press && event.button === 0) {
      // By the place in the picture, which may have moved under the pointer.
      const isSecond =
        lastClick &&
        event.timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MS &&
        Math.hypot(press.point.x - lastClick.x, press.point.y - lastClick.y) * viewer.scale <= CLICK_SLACK_PX;
      lastClick = { timeStamp: event.timeStamp, ...press.point };
      if (!isSecond) viewer.layer.click?.(press.point, event); // A double click is one animal.
    }
    press = undefined;
  };

  canvas.onpointercancel = () => (press = undefined);
  canvas.oncontextmenu = (event) => event.preventDefault(); // The right button always pans.
  canvas.onwheel = (event) => {
    event.preventDefault();
    const turned = event.deltaY * (event.deltaMode ? LINE_PX : 1) * (event.ctrlKey ? PINCH_GAIN : 1);
    viewer.zoom(Math.exp(-Math.max(-1, Math.min(1, turned * ZOOM_PER_WHEEL_PX))), pointOf(event));
  };
}
