import os
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from sqlalchemy import ForeignKey, Numeric, String, create_engine, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, sessionmaker

if os.environ.get("DATABASE_URL"):
    engine = create_engine(make_url(os.environ["DATABASE_URL"]).set("postgresql+psycopg"))
else:
    engine = create_engine(f"sqlite:///{Path(__file__).resolve().parents[1] / 'shop.db'}")
Session = sessionmaker(engine)


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Customer(Base):
    __tablename__ = "alchemy_customers"
    name: Mapped[str] = mapped_column(String(100))
    email: Mapped[str] = mapped_column(String(254))
    orders: Mapped[list["Order"]] = relationship(back_populates="customer")


class Product(Base):
    __tablename__ = "alchemy_products"
    name: Mapped[str] = mapped_column(String(100))
    slug: Mapped[str] = mapped_column(String(50), unique=True)
    price: Mapped[Decimal] = mapped_column(Numeric(8, 2))


class Order(Base):
    __tablename__ = "alchemy_orders"
    placed: Mapped[datetime]
    customer_id: Mapped[int] = mapped_column(ForeignKey(Customer.id))
    customer: Mapped[Customer] = relationship(back_populates="orders")
    lines: Mapped[list["Line"]] = relationship(back_populates="order", order_by="Line.id")


class Line(Base):
    __tablename__ = "alchemy_lines"
    quantity: Mapped[int]
    order_id: Mapped[int] = mapped_column(ForeignKey(Order.id), index=True)
    order: Mapped[Order] = relationship(back_populates="lines")
    product_id: Mapped[int] = mapped_column(ForeignKey(Product.id))
    product: Mapped[Product] = relationship()

    @property
    def total(self):
        return self.quantity * self.product.price
