const tip = document.getElementById("tip");
const signed = (value, digits) => (value < 0 ? "" : "+") + value.toFixed(digits);
const pick = (list, menu) => Number(list.split(" ")[menu.selectedIndex]);

function showValues(event) {
  const cell = event.target.closest?.(".cell");
  tip.hidden = !cell;
  if (!cell) return;
  const menu = cell.closest(".heatmap").querySelector("select");
  const name = cell.matches(".gutter") ? "Sentence" : cell.textContent.slice(0, 40);
  tip.textContent = [
    `${name} ${cell.dataset.pinyin ?? ""}`,
    `attention ${(100 * cell.dataset.attention).toFixed(2)}%`,
    `evidence for ${menu.value} ${signed(pick(cell.dataset.scores, menu), 3)}`,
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
    for (const cell of map.querySelectorAll(".cell")) {
      const evidence = pick(cell.dataset.evidence, menu);
      cell.style.setProperty("--evidence", evidence);
      if (cell.matches(".word")) cell.classList.toggle("against", evidence <= -0.1);
      else cell.querySelector(".when-evidence").textContent = signed(pick(cell.dataset.scores, menu), 2);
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
