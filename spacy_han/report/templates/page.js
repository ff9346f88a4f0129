const tip = document.getElementById("tip");
const signed = (value, digits) => (value < 0 ? "" : "+") + value.toFixed(digits);
const numbers = (list) => list.split(" ").map(Number);
// A cell holds its attention, and then its evidence for each label.
const evidenceOf = (cell, menu) => numbers(cell.dataset.v)[1 + menu.selectedIndex];

function showValues(event) {
  const cell = event.target.closest?.(".cell");
  tip.hidden = !cell;
  if (!cell) return;
  const menu = cell.closest(".heatmap").querySelector("select");
  const name = cell.matches(".word") ? cell.textContent.slice(0, 40) : "Sentence";
  tip.textContent = [
    `${name} ${cell.dataset.pinyin ?? ""}`,
    `attention ${(100 * numbers(cell.dataset.v)[0]).toFixed(2)}%`,
    `evidence for ${menu.value} ${signed(evidenceOf(cell, menu), 3)}`,
  ].join("\n");
  const box = cell.getBoundingClientRect();
  const above = box.top - tip.offsetHeight - 6;
  tip.style.left = "0";
  tip.style.left = `${Math.max(4, Math.min(box.left, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${above > 0 ? above : box.bottom + 6}px`;
}

document.addEventListener("mouseover", showValues);
document.addEventListener("focusin", showValues);
document.addEventListener("scroll", () => showValues({ target: document.activeElement }));
document.addEventListener("keydown", (event) => { if (event.key === "Escape") tip.hidden = true; });

for (const menu of document.querySelectorAll(".heatmap select")) {
  menu.addEventListener("change", () => {
    const map = menu.closest(".heatmap");
    map.querySelector("[value=evidence]").checked = true;
    map.querySelectorAll(".of-label").forEach((part, index) => { part.hidden = index !== menu.selectedIndex; });
    const [wordScale, sentenceScale] = [map.dataset.wordScales, map.dataset.sentenceScales].map(
      (list) => numbers(list)[menu.selectedIndex],
    );
    for (const cell of map.querySelectorAll(".cell")) {
      const isWord = cell.matches(".word");
      const shade = Math.max(-1, Math.min(1, evidenceOf(cell, menu) / (isWord ? wordScale : sentenceScale)));
      cell.style.setProperty("--evidence", shade);
      if (isWord) cell.classList.toggle("against", shade <= -0.25);
      if (cell.matches(".gutter")) cell.querySelector(".when-evidence").textContent = signed(evidenceOf(cell, menu), 2);
    }
  });
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const ascending = heading.getAttribute("aria-sort") !== "ascending";
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const compare = heading.cellIndex
      ? (a, b) => parseFloat(text(a)) - parseFloat(text(b))
      : (a, b) => text(a).localeCompare(text(b), undefined, { numeric: true });
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    body.append(...[...body.rows].sort((a, b) => (ascending ? compare(a, b) : compare(b, a))));
  });
}

// In a notebook's frame, following a link would load the notebook's own address.
document.addEventListener("click", (event) => {
  const link = event.target.closest?.("a[href^='#s']");
  if (!link) return;
  event.preventDefault();
  const sentence = document.getElementById(link.getAttribute("href").slice(1));
  sentence.scrollIntoView({ block: "center" });
  sentence.querySelector(".gutter").focus({ preventScroll: true });
});
