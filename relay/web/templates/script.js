// The pages work without this, apart from refreshing and copying.
const REFRESH_MS = 5000;

// Only the figures are replaced, so whatever is being typed in the forms above them stays.
async function refresh() {
  const clock = document.getElementById("clock"), main = document.querySelector("main");
  try {
    const url = location.origin + location.pathname + location.search;
    const response = await fetch(url, {signal: AbortSignal.timeout(3 * REFRESH_MS)});
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const selection = getSelection();
    if (!selection.isCollapsed && main.contains(selection.anchorNode)) return;
    const focused = main.contains(document.activeElement) && document.activeElement.href;
    const scrolled = [...main.querySelectorAll("section[id] .scrolls")].map(box => [box.closest("section").id, box.scrollLeft]);
    main.replaceChildren(...fresh.querySelector("main").childNodes);
    for (const [id, left] of scrolled) main.querySelector(`#${id} .scrolls`)?.scrollTo(left, 0);
    [...main.querySelectorAll("a")].find(link => link.href === focused)?.focus({preventScroll: true});
    clock.replaceWith(fresh.getElementById("clock"));
    document.title = fresh.title;
    document.getElementById("stale").hidden = true;
  } catch {
    document.getElementById("stale").hidden = false;
  } finally {
    setTimeout(refresh, REFRESH_MS);
  }
}

if (document.querySelector("[data-live]")) setTimeout(refresh, REFRESH_MS);

document.addEventListener("change", ({target}) => {
  if (!target.matches("select")) return;
  target.form.action = target.name === "outcome" ? "./#recent" : "./";  // an outcome narrows only the list
  target.form.requestSubmit();
});

document.addEventListener("click", async ({target}) => {
  if (!target.dataset.copies) return;
  const text = document.getElementById(target.dataset.copies);
  getSelection().selectAllChildren(text);
  try {
    await navigator.clipboard.writeText(text.textContent);
    target.textContent = "Copied";
  } catch {  // browsers offer the clipboard only over HTTPS and on this machine
    target.textContent = "Selected: now copy it";
  }
});
