/** The element that last had the focus, and then the parts of the page around it, the nearest first. */
let trail: HTMLElement[] = [];

const isInDialog = (target: EventTarget | null) => target instanceof Element && target.closest("dialog") !== null;

function remember({ target }: FocusEvent): void {
  if (!(target instanceof HTMLElement) || isInDialog(target)) return;
  const around = ["tr", "section", "header"].map((part) => target.closest<HTMLElement>(part));
  trail = [target, ...around, document.querySelector("main")].filter((element) => element !== null);
}

function restore(): void {
  if (document.activeElement !== document.body || document.querySelector("dialog[open]")) return;
  const nearest = trail.find((element) => element.isConnected && !element.matches(":disabled"));
  if (!nearest) return;
  if (nearest.tabIndex < 0) nearest.tabIndex = -1;
  nearest.focus({ preventScroll: true });
}

/**
 * An action usually takes its own button off the page. The focus then goes to the row or the panel that held it, so that
 * the keyboard goes on from there. It never goes to another button, which a second Enter would press.
 */
export function keepFocus(): void {
  addEventListener("focusin", remember);
  // A click on nothing in particular gives up the focus on purpose.
  addEventListener("pointerdown", ({ target }) => {
    if (!isInDialog(target) && target !== document.activeElement) trail = [];
  });
  new MutationObserver(restore).observe(document.body, { childList: true, subtree: true });
}
