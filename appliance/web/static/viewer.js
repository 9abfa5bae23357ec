// The set-up page's picture: zoom, pan, what was found on it, and the drawing of a region and a mask.
// Every coordinate is in the frame's pixels.

import { svg } from "./dom.js";

const LEAST_PIXELS = 32;
// A shorter drag is a click.
const CLICK_PX = 6;
const GRIP_PX = 10;

const within = (value, low, high) => Math.min(Math.max(value, low), high);
const polygon = (name, points) => svg("polygon", { class: name, points: points.join(" ") });
const cornersOf = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];
const boxOf = ([x0, y0], [x1, y1]) => [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];

// `tool` gives "move", "region" or "mask". `drawn` gets the whole new area, and `moved` is called after a zoom or a pan.
export function viewer({ tool, drawn, moved }) {
  const picture = svg("g"), marks = svg("g", { id: "marks" }), draft = svg("g");
  const node = svg("svg", { id: "canvas", class: "canvas" }, picture, marks, draft);
  let frame = { width: 1, height: 1, strips: [], outlines: [] };
  let area = null;
  let zoom = 1;
  let centre = [0.5, 0.5];
  let drag = null;
  let corners = [];

  const scale = () => node.getScreenCTM()?.a || 1;

  function inFrame(clientX, clientY) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(node.getScreenCTM().inverse());
    return [within(x, 0, frame.width), within(y, 0, frame.height)];
  }

  const pointOf = (event) => inFrame(event.clientX, event.clientY).map(Math.round);

  function place() {
    const width = frame.width / zoom, height = frame.height / zoom;
    centre = [within(centre[0], width / 2, frame.width - width / 2), within(centre[1], height / 2, frame.height - height / 2)];
    node.setAttribute("viewBox", [centre[0] - width / 2, centre[1] - height / 2, width, height].join(" "));
    node.classList.toggle("enlarged", scale() > 2);
    redraw();
  }

  function redraw() {
    const size = 14 / scale();
    const whole = cornersOf([0, 0, frame.width, frame.height]);
    const label = ({ corners, angle_deg, mirrored }) => svg("text", {
      x: Math.min(...corners.map(([x]) => x)) + size / 2, y: Math.min(...corners.map(([, y]) => y)) + 1.3 * size, "font-size": size,
    }, `${angle_deg}°${mirrored ? " mirrored" : ""}`);
    marks.replaceChildren(
      ...frame.strips.flatMap((strip) => [polygon("strip", strip.corners), label(strip)]),
      ...frame.outlines.map((points) => polygon("outline", points)),
      ...(area?.region ? [svg("path", { class: "outside", d: `M${whole}Z M${cornersOf(area.region)}Z` }), polygon("region", cornersOf(area.region))] : []),
      ...(area?.mask ?? []).map((points) => polygon("mask", points)));
  }

  function sketch(points) {
    draft.replaceChildren(polygon("draft", points), ...corners.map(([cx, cy]) => svg("circle", { cx, cy, r: 4 / scale() })));
  }

  function dropDraft() {
    corners = [];
    draft.replaceChildren();
  }

  // A click on the first corner closes the polygon.
  function addCorner(point) {
    const closes = corners.length > 2 && Math.hypot(point[0] - corners[0][0], point[1] - corners[0][1]) < GRIP_PX / scale();
    if (!closes) {
      corners.push(point);
      return sketch(corners);
    }
    drawn({ ...area, mask: [...area.mask, corners] });
    dropDraft();
  }

  // The point under the pointer stays where it is.
  function zoomBy(factor, [x, y] = centre) {
    const before = zoom;
    zoom = within(zoom * factor, 1, Math.max(1, Math.min(frame.width, frame.height) / LEAST_PIXELS));
    centre = [x + ((centre[0] - x) * before) / zoom, y + ((centre[1] - y) * before) / zoom];
    place();
    moved();
  }

  node.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomBy(event.deltaY < 0 ? 1.25 : 0.8, pointOf(event));
  }, { passive: false });
  node.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    drag = { x: event.clientX, y: event.clientY, point: pointOf(event), centre, far: false };
    node.setPointerCapture(event.pointerId);
  });
  node.addEventListener("pointermove", (event) => {
    if (!drag) return corners.length && sketch([...corners, pointOf(event)]);
    const dx = event.clientX - drag.x, dy = event.clientY - drag.y;
    drag.far ||= Math.hypot(dx, dy) >= CLICK_PX;
    if (!drag.far || corners.length) return;
    if (tool() !== "move") return sketch(cornersOf(boxOf(drag.point, pointOf(event))));
    centre = [drag.centre[0] - dx / scale(), drag.centre[1] - dy / scale()];
    place();
  });
  node.addEventListener("pointerup", (event) => {
    if (!drag) return;
    const { point, far } = drag, box = boxOf(point, pointOf(event));
    drag = null;
    if (tool() === "move") return moved();
    if (tool() === "mask" && (!far || corners.length)) return addCorner(pointOf(event));
    dropDraft();
    if (far) drawn(tool() === "region" ? { ...area, region: box } : { ...area, mask: [...area.mask, cornersOf(box)] });
  });
  node.addEventListener("pointercancel", () => (drag = null));
  addEventListener("keydown", (event) => event.key === "Escape" && dropDraft());
  new ResizeObserver(place).observe(node);

  return {
    node,
    zoomBy,
    dropDraft,
    // Screen pixels for each of the frame's.
    scale,
    show(newFrame, newArea) {
      if (newFrame.width !== frame.width || newFrame.height !== frame.height) zoom = 1;
      frame = newFrame;
      area = newArea;
      place();
    },
    // What can be seen of the frame: left, top, right and bottom.
    window() {
      const { left, top, right, bottom } = node.getBoundingClientRect();
      return [...inFrame(left, top).map(Math.floor), ...inFrame(right, bottom).map(Math.ceil)];
    },
    // The old picture stays until the new one can be drawn.
    paint(blob, [left, top, right, bottom]) {
      const href = URL.createObjectURL(blob);
      const image = svg("image", { href, x: left, y: top, width: right - left, height: bottom - top, preserveAspectRatio: "none" });
      picture.append(image);
      return new Promise((resolve) => (image.onload = image.onerror = resolve)).then(() => {
        for (const old of [...picture.children].filter((child) => child !== image)) {
          URL.revokeObjectURL(old.getAttribute("href"));
          old.remove();
        }
      });
    },
  };
}
