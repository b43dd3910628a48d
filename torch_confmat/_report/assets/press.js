// A press on a button takes the focus from a box before the click arrives. If the box's entry were applied then, the
// page could shift under the pointer and the click would miss. So the entry waits for the click, and goes just before.

let isPressing = false;
let waiting = null;

export function afterAnyPress(action) {
  if (isPressing) waiting = action;
  else action();
}

function release() {
  const action = waiting;
  [isPressing, waiting] = [false, null];
  action?.();
}

export function watchPresses() {
  // A slider and a menu act on the press itself.
  const onPress = (event) => {
    isPressing = event.button === 0 && !event.target.closest("input, select");
  };
  addEventListener("mousedown", onPress, true);
  addEventListener("click", release, true);
  addEventListener("mouseup", () => setTimeout(release), true); // a press that ends elsewhere makes no click
  addEventListener("dragend", release, true);
}
