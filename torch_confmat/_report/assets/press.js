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

/** The button of a list's entry. A tile's picture stands for its button. */
function entryButton({ target }) {
  const tile = target.closest(".tiles img, .tiles blockquote")?.closest("li");
  return tile ? tile.querySelector("button") : target.closest(":is(tbody, li) button.link");
}

/** A waiting entry may reorder the list, so it takes the action of the row as that was drawn when it was pressed. */
function onClick(event) {
  const button = entryButton(event);
  const isOnPicture = button && !button.contains(event.target) && getSelection().isCollapsed;
  const action = (isOnPicture || (waiting && button)) && button.onclick;
  release();
  if (action) {
    event.stopPropagation();
    button.focus({ preventScroll: true });
    action(event);
  }
}

export function watchPresses() {
  // A slider and a menu act on the press itself.
  const onPress = (event) => {
    isPressing = event.button === 0 && !event.target.closest("input, select");
  };
  addEventListener("mousedown", onPress, true);
  addEventListener("click", onClick, true);
  addEventListener("mouseup", () => setTimeout(release), true); // a press that ends elsewhere makes no click
  addEventListener("dragend", release, true);
}
