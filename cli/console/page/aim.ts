/** The button that the pointer came to rest on, and where that button was then. */
let aimed: { button: Element; area: DOMRect } | undefined;

function aimAt(target: EventTarget | null): void {
  const button = target instanceof Element ? target.closest("button") : null;
  aimed = button ? { button, area: button.getBoundingClientRect() } : undefined;
}

function follow({ clientX: x, clientY: y, target }: PointerEvent): void {
  const area = aimed?.area;
  const stayed = area && x >= area.left && x <= area.right && y >= area.top && y <= area.bottom;
  if (!stayed) aimAt(target);
}

export function watchAim(): void {
  addEventListener("pointermove", follow);
  addEventListener("pointerdown", follow);
  // After these it is the operator who has moved the page. A touch that scrolls ends in `pointercancel`.
  for (const type of ["wheel", "pointercancel", "hashchange"]) addEventListener(type, () => aimAt(null));
}

/**
 * Whether a click is on the button that it was aimed at. It is not where the page has put another button under a
 * resting pointer, as between the halves of a slow double click. The next click there counts as meant.
 */
export function confirmAim({ detail, currentTarget }: MouseEvent): boolean {
  const byKeyboard = detail === 0;
  if (byKeyboard || !aimed || aimed.button === currentTarget) return true;
  aimAt(currentTarget);
  return false;
}
