/** How far each address was scrolled when the operator left it. */
const positions = new Map<string, number>();

let restoring = new AbortController();

const pageOf = (url: string) => url.split("#")[1]?.split("?")[0];

const withoutSpan = (url: string) => url.replace(/&span=\w+/, "");

/** A page is empty until it has been read, so this goes on until it is long enough, or the operator takes over. */
function scrollOnceLongEnough(top: number): void {
  restoring.abort();
  restoring = new AbortController();
  const { signal } = restoring;
  const growth = new ResizeObserver(() => {
    scrollTo(0, top);
    if (scrollY >= Math.floor(top)) restoring.abort();
  });
  signal.addEventListener("abort", () => growth.disconnect());
  for (const type of ["wheel", "pointerdown", "keydown"]) addEventListener(type, () => restoring.abort(), { signal });
  scrollTo(0, 0);
  growth.observe(document.body);
}

/** A page opens where it was left. Another filter or page of the same list opens at its top. */
export function keepScroll(): void {
  history.scrollRestoration = "manual";
  addEventListener("hashchange", ({ oldURL, newURL }) => {
    // The links that choose the charts' span stand above the charts, which should stay in sight.
    if (withoutSpan(oldURL) === withoutSpan(newURL)) return scrollOnceLongEnough(scrollY);
    positions.set(oldURL, pageOf(oldURL) === pageOf(newURL) ? 0 : scrollY);
    scrollOnceLongEnough(positions.get(newURL) ?? 0);
  });
}
