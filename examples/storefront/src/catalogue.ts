// The shop's own products and its organic search. A real shop has these already.
import { readFileSync } from "node:fs";
import { parse } from "csv-parse/sync";

export interface Product {
  id: string;
  title: string;
  price: number;
  categories: string[];
}

type Row = Record<"id" | "title" | "price" | "categories" | "in_stock", string>;

const file = readFileSync(new URL("../products.csv", import.meta.url));
const products: Product[] = parse<Row>(file, { columns: true })
  .filter((row) => row.in_stock !== "false")
  .map((row) => ({
    id: row.id,
    title: row.title,
    price: Number(row.price),
    categories: row.categories.split("|"),
  }));

export const productsById = new Map(products.map((product) => [product.id, product]));
export const categories = [...new Set(products.flatMap((product) => product.categories))].sort();

export function find(search: string, category: string): Product[] {
  const wanted = words(search);
  return products.filter((product) => {
    const own = words([product.title, ...product.categories].join(" "));
    const inCategory = !category || product.categories.includes(category);
    return inCategory && wanted.every((word) => own.includes(word));
  });
}

function words(text: string): string[] {
  const plain = text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  return plain.match(/[\p{L}\p{N}]+/gu) ?? [];
}
