from django.contrib import admin
from django.urls import include, path
from shop import views

urlpatterns = [
    path("admin/", admin.site.urls),
    path("accounts/", include("django.contrib.auth.urls")),
    path("orders/<int:pk>/", views.OrderView.as_view(), name="order"),
    path("products/", views.ProductList.as_view(), name="products"),
    path("products/<slug:slug>/", views.ProductView.as_view(), name="product"),
]
